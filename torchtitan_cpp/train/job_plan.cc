#include "torchtitan_cpp/train/job_plan.h"

#include <fmt/core.h>

#include <algorithm>

#include "parallelisms/parallelize_llama.h"
#include "torchtitan_cpp/compile/cuda_choice.h"
#include "torchtitan_cpp/graph/differentiate.h"
#include "torchtitan_cpp/models/llama.h"

namespace titan {
namespace {

constexpr const char* kCounted = "counted_here";

std::string table_key(const std::string& name) { return "table." + name; }

Model build_model(const JobConfig& config, const LlamaArgs& args, const ParallelDims& dims,
                  Float8Handler& float8) {
  const int64_t sequences = config.training.batch_size / count_microbatches(config, dims.pp);
  Model model = build_llama(args, microbatch_of(config.training, sequences, config.training.seq_len));
  float8.convert_to_float8_training(model);
  return model;
}

// Of the ranks that hold copies of a gradient, or of the loss, one counts it.
Table counted_table(const Model& model, const ParallelModel& parallel, const DeviceMesh& mesh) {
  std::vector<double> counted(model.parameters.size() + 1);
  const bool has_embedding = parallel.units.front().kind == UnitKind::kEmbedding;
  for (const ParameterShard& shard : parallel.shards) {
    const bool is_copy = mesh.rank_in(Channel::kReplica) > 0 || (shard.parameter.tied && !has_embedding) ||
                         (shard.gathered.placement == Placement::kReplicate && mesh.tp_rank() > 0);
    counted[shard.index] = is_copy ? 0 : 1;
  }
  counted.back() = mesh.tp_rank() == 0 ? 1 : 0;
  return {{1, std::ssize(counted)}, [counted](int64_t, int64_t col) { return counted[col]; }};
}

bool is_decayed(const Parameter& parameter, const JobConfig::Optimizer& options) {
  const auto exempts = [&](const char* kind) {
    return std::ranges::count(options.no_weight_decay, kind) > 0;
  };
  if (parameter.is_vector) return !exempts("norms");
  return module_of(parameter.name) != "tok_embeddings" || !exempts("embeddings");
}

std::vector<OptimizedShard> optimized_shards(const JobConfig::Optimizer& options,
                                             const ParallelModel& parallel,
                                             const std::vector<ShardArrays>& arrays,
                                             const Float8Scales& float8) {
  std::vector<OptimizedShard> shards;
  shards.reserve(arrays.size());
  for (size_t i = 0; i < arrays.size(); ++i) {
    const ParameterShard& shard = parallel.shards[i];
    const auto& [master, gradient, compute] = arrays[i];
    shards.push_back(
        {shard.parameter.name, shard.index, master, gradient, is_decayed(shard.parameter, options)});
    if (compute.shape.dtype == DType::kBFloat16) shards.back().bfloat16_copy = compute;
    if (is_float8(compute.shape.dtype))
      shards.back().amax = float8.weight_amax(module_of(shard.parameter.name));
  }
  return shards;
}

}  // namespace

JobPlan::JobPlan(JobConfig config, const LlamaArgs& args, const DeviceInfo& device, int rank, int world_size)
    : config_(std::move(config)),
      dims_(resolve_parallel_dims(config_, args, world_size)),
      mesh_(device.kind, dims_, rank),
      global_batch_(config_.training.global_batch_size > 0 ? config_.training.global_batch_size
                                                           : config_.training.batch_size * dims_.dp()),
      float8_(config_, device),
      model_(build_model(config_, args, dims_, float8_)),
      pipeline_(pipeline_llama(model_, mesh_, dims_, config_)),
      parallel_(parallelize_llama(
          model_, mesh_, dims_, config_,
          {pipeline_.schedule.splits_backward(), takes_any_float8_layout(device.capability)})),
      shards_(allocate_shards(parallel_, state_)),
      tables_(allocate_tables()),
      float8_scales_(float8_.recipe(), float8_.linears(), pipeline_.schedule.microbatches, state_),
      optimizer_(config_, optimized_shards(config_.optimizer, parallel_, shards_, float8_scales_),
                 state_.at(table_key(kCounted)), state_.at(table_key(kLossWeight)), state_),
      batch_("batch", parallel_.token_layout, pipeline_.schedule.microbatches,
             config_.training.document_masking, state_),
      catalog_(mesh_.channel_sizes()) {
  if (config_.validation.enable) {
    const ValidationPlan& validation = validation_.emplace(*this, device, state_);
    tables_.insert(validation.tables().begin(), validation.tables().end());
  }
  build_programs();
}

std::map<std::string, Table> JobPlan::allocate_tables() {
  std::map<std::string, Table> wanted = parallel_.tables;
  wanted[kLossWeight] = constant_table(
      1 / (static_cast<double>(global_batch_) * static_cast<double>(config_.training.seq_len)));
  wanted[kCounted] = counted_table(model_, parallel_, mesh_);
  std::map<std::string, Table> tables;
  for (const auto& [name, table] : wanted) {
    state_.add(table_key(name), table.shape);
    tables[table_key(name)] = table;
  }
  return tables;
}

void JobPlan::build_programs() {
  const FsdpPolicy policy = fsdp_policy(config_, dims_);
  RoundBuilder round_builder(parallel_, pipeline_, mesh_.pp_rank(), shards_, policy);
  StateLayout* carried = rounds() > 1 ? &state_ : nullptr;
  const StateBinder binder = [this](Role role, const std::string& name, int microbatch) {
    return bind(role, name, microbatch);
  };
  for (const bool first_step : {false, true}) {
    if (first_step && !float8_scales_.is_delayed()) break;
    const char* suffix = first_step ? "_of_first_step" : "";
    refresh_[first_step] = add_program(fmt::format("refresh{}", suffix), [&](ProgramBuilder& builder) {
      emit_mixed_precision_casts(shards_, builder);
      float8_scales_.emit_weight_amaxes(builder, float8_weights(), first_step);
      emit_float8_refresh(first_step, builder);
    });
    // The rounds between the first and the last are all alike.
    for (const int64_t index : {int64_t{0}, rounds() / 2, rounds() - 1}) {
      const Round round{index == 0, index == rounds() - 1, carried};
      const Program*& program = rounds_[{round.first, round.last, first_step}];
      if (program != nullptr) continue;
      const char* which = round.last ? "last_" : "middle_";
      if (round.first) which = round.last ? "" : "first_";
      program = add_program(fmt::format("{}round{}", which, suffix), [&](ProgramBuilder& builder) {
        round_builder.emit(round, first_step, binder, builder);
        float8_scales_.emit_collect(builder);
      });
    }
  }
  update_ = add_program("update", [&](ProgramBuilder& builder) {
    optimizer_.emit_clip(builder);
    float8_scales_.emit_sync_amax_history(builder);
    optimizer_.emit_update(builder);
    emit_float8_refresh(false, builder);
  });
  if (validation_) {
    validate_ = add_program(
        "validation", [&](ProgramBuilder& builder) { validation_->emit(policy, carried, binder, builder); });
  }
  // Last, because the rounds may have added to the state.
  clear_ = add_program("clear", [&](ProgramBuilder& builder) {
    const Matrix all{1, state_.bytes() / size_of(DType::kFloat32)};
    builder.zero({{Region::kState, 0, all.bytes()}, all});
  });
}

const Program* JobPlan::add_program(const std::string& name,
                                    const std::function<void(ProgramBuilder&)>& emit) {
  ProgramBuilder builder(name, catalog_, generates_kernels(config_, dims_));
  emit(builder);
  return &programs_.emplace_back(std::move(builder).finish());
}

Binding JobPlan::bind(Role role, const std::string& name, int microbatch) const {
  switch (role) {
    case Role::kBatch:
      return {batch_.input(name, microbatch)};
    case Role::kScale:
      return {float8_scales_.scale(name).region};
    case Role::kAmax:
      return {float8_scales_.observation(name, microbatch).region};
    case Role::kLoss:
      return {optimizer_.loss_sum().region};
    default:
      return {state_.at(table_key(name)).region};
  }
}

std::vector<std::vector<Float8Weight>> JobPlan::float8_weights() const {
  std::vector<std::vector<Float8Weight>> units;
  if (parallel_.weights_in_float8 && !float8_.linears().empty()) units.resize(parallel_.units.size());
  for (size_t i = 0; i < units.size(); ++i) {
    for (const auto& [name, shard] : parallel_.units[i].shards) {
      if (!is_float8(shards_[shard].compute.shape.dtype)) continue;
      units[i].push_back(
          {parallel_.units[i].prefix + module_of(name), shards_[shard].master, shards_[shard].compute});
    }
  }
  return units;
}

void JobPlan::emit_float8_refresh(bool first_step, ProgramBuilder& builder) const {
  float8_scales_.emit_refresh(builder, float8_weights(),
                              {model_.microbatch.dtype, config_.float8.precomputes_scales(), first_step});
}

const Program& JobPlan::refresh_program(bool first_step) const {
  return *refresh_.at(first_step && float8_scales_.is_delayed());
}

const Program& JobPlan::round_program(int64_t round, bool first_step) const {
  return *rounds_.at({round == 0, round == rounds() - 1, first_step && float8_scales_.is_delayed()});
}

int64_t JobPlan::scratch_bytes() const {
  return std::ranges::max_element(programs_, {}, &Program::scratch_bytes)->scratch_bytes;
}

}  // namespace titan
