#include "parallelisms/fsdp_shards.h"

#include <algorithm>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/numbers.h"

namespace titan {
namespace {

// Which of the equal runs of a parameter's rows this rank computes with.
int part_of(const Parameter& parameter, const DeviceMesh& mesh) {
  if (parameter.is_experts()) return mesh.rank_in(Channel::kExpert);
  return parameter.placement == Placement::kShardRows ? mesh.tp_rank() : 0;
}

ParameterShard cut(const Parameter& parameter, const Type& gathered, const DeviceMesh& mesh,
                   const ParallelDims& dims) {
  const bool is_apart = parameter.is_experts() && dims.shards_experts_apart();
  const int64_t part_rows = parameter.is_vector() ? gathered.shape.cols : gathered.shape.rows;
  ParameterShard shard{.parameter = parameter,
                       .rows = ceil_div(part_rows, is_apart ? dims.expert_shards() : dims.shards()),
                       .cols = gathered.shape.elements() / part_rows,
                       .gathered = gathered,
                       .gather = is_apart ? Channel::kExpertGather : Channel::kGather,
                       .reduce = is_apart ? Channel::kExpertReduce : Channel::kReduce};
  const int64_t row_in_part = shard.rows * mesh.rank_in(shard.gather);
  shard.first_row = row_in_part + part_rows * part_of(parameter, mesh);
  shard.first_col = parameter.placement == Placement::kShardCols ? shard.cols * mesh.tp_rank() : 0;
  shard.real_rows =
      std::clamp(std::min(part_rows - row_in_part, parameter.rows - shard.first_row), int64_t{0}, shard.rows);
  shard.real_cols = std::clamp(parameter.cols - shard.first_col, int64_t{0}, shard.cols);
  return shard;
}

Placement gradient_placement_in(const Graph& graph, const std::string& name) {
  const auto port = std::ranges::find_if(
      graph.outputs, [&](const Port& p) { return p.role == Role::kParameterGradient && p.name == name; });
  check(port != graph.outputs.end(), "{} has no gradient", name);
  return graph.types[port->value].placement;
}

}  // namespace

void shard_parameters(const Model& model, const DeviceMesh& mesh, const ParallelDims& dims,
                      ParallelUnit& unit, std::vector<ParameterShard>& shards) {
  const Graph& graph = unit.chunks.front().graphs->steady;
  for (const Port& port : graph.inputs) {
    if (port.role != Role::kParameter) continue;
    const Parameter* parameter = &model.parameter(unit.prefix, port.name);
    const int64_t index = parameter - model.parameters.data();
    const Type& type = graph.types[port.value];
    const Placement gradient =
        model.trains() && !parameter->frozen ? gradient_placement_in(graph, port.name) : type.placement;
    const bool partial = gradient == Placement::kPartialSum && type.placement == Placement::kReplicate;
    check(partial || gradient == type.placement, "{} and its gradient are placed differently",
          parameter->name);

    auto shard = std::ranges::find(shards, index, &ParameterShard::index);
    if (shard == shards.end()) {
      shard = shards.insert(shards.end(), cut(*parameter, type, mesh, dims));
      shard->index = index;
      shard->partial_gradient = partial;
    }
    check(shard->gathered == type && shard->partial_gradient == partial, "two units place {} differently",
          parameter->name);
    unit.shards[port.name] = static_cast<int>(shard - shards.begin());
  }
}

void mark_copies(ParallelModel& model, const DeviceMesh& mesh) {
  const bool has_embedding = model.units.front().kind == UnitKind::kEmbedding;
  for (ParameterShard& shard : model.shards) {
    shard.is_copy =
        (shard.parameter.tied && !has_embedding) || (shard.parameter.placement == Placement::kReplicate &&
                                                     !shard.parameter.is_experts() && mesh.tp_rank() > 0);
  }
}

DType reduce_dtype(const JobConfig& config) { return dtype_named(config.training.mixed_precision_reduce); }

ShardStorage shard_storage(const JobConfig& config, const ParallelDims& dims, int64_t batch_size) {
  const JobConfig::Training& training = config.training;
  const bool has_one_pass = dims.pp == 1 && training.global_batch_size <= batch_size * dims.dp();
  return {.dtype = dtype_named(training.dtype),
          .offloads = training.enable_cpu_offload,
          .stores_gradients = !(config.optimizer.early_step_in_backward && has_one_pass)};
}

std::vector<ShardArrays> allocate_shards(const ParallelModel& model,
                                         const std::optional<ShardStorage>& storage, StateLayout& state) {
  const bool offloads = storage && storage->offloads;
  const Array passes =
      storage && storage->dtype == DType::kBFloat16 ? state.add("gradient_passes", {}) : Array();
  std::vector<ShardArrays> all;
  for (const ParameterShard& shard : model.shards) {
    const std::string& name = shard.parameter.name;
    ShardArrays& arrays = all.emplace_back(ShardArrays{.trains = storage && !shard.parameter.frozen,
                                                       .passes = passes,
                                                       .gather = shard.gather,
                                                       .reduce = shard.reduce});
    const Matrix master = shard.shape(storage && arrays.trains ? storage->dtype : model.hidden.dtype);
    const Matrix compute = shard.shape(shard.gathered.shape.dtype);
    arrays.master = state.add(name, master, MemoryKind::kWeights, offloads && master != compute);
    if (storage && arrays.trains && storage->stores_gradients)
      arrays.gradient = state.add(name + ".grad", master, MemoryKind::kGradients, offloads);
    arrays.compute =
        master == compute ? arrays.master : state.add(name + ".compute", compute, MemoryKind::kWeights);
  }
  return all;
}

void emit_mixed_precision_casts(const std::vector<ShardArrays>& arrays, ProgramBuilder& builder) {
  builder.set_label("bfloat16 weights");
  for (const ShardArrays& shard : arrays) {
    if (shard.has_plain_copy()) builder.convert(shard.master, shard.compute);
  }
}

}  // namespace titan
