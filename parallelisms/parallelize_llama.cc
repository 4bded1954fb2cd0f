#include "parallelisms/parallelize_llama.h"

#include <algorithm>

#include "float8/float8_linear.h"
#include "parallelisms/async_tensor_parallel.h"
#include "parallelisms/fsdp_shards.h"
#include "parallelisms/recompute.h"
#include "parallelisms/tensor_parallel.h"
#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/base/stopwatch.h"
#include "torchtitan_cpp/compile/epilogues.h"
#include "torchtitan_cpp/compile/fuse.h"
#include "torchtitan_cpp/graph/differentiate.h"
#include "torchtitan_cpp/graph/rewrite.h"

namespace titan {
namespace {

bool uses_async_tp(const JobConfig& config, const ParallelDims& dims) {
  return config.parallelism.enable_async_tensor_parallel && dims.tp > 1;
}

// Chunks should be large enough for efficient products, and few enough that the program stays short.
int64_t loss_chunk_tokens(int64_t tokens, const DeviceMesh& mesh, int tp, const JobConfig& config) {
  constexpr int64_t kMaxChunks = 64;
  const int64_t efficient = int64_t{tp} * (mesh.device_kind() == DeviceKind::kCuda ? 2048 : 512);
  const int64_t automatic = ceil_div(tokens, std::min(ceil_div(tokens, efficient), kMaxChunks));
  return round_up(config.training.loss_chunk_tokens > 0 ? config.training.loss_chunk_tokens : automatic, tp);
}

Graph with_tokens(const Graph& graph, int64_t tokens) {
  return rewrite(graph, {.input = [&](const Port& port, Type type) {
                   if (port.role == Role::kActivation || port.role == Role::kBatch) type.shape.rows = tokens;
                   return type;
                 }});
}

int first_trained_position(const Model& model) {
  auto first = static_cast<int>(model.args.n_layers) + 1;
  for (const Parameter& each : model.parameters) {
    if (each.frozen) continue;
    if (each.kind == ParameterKind::kEmbedding) return 0;
    if (each.layer) first = std::min(first, *each.layer + 1);
  }
  return first;
}

struct Recomputing {
  Recomputation mode = Recomputation::kNone;
  std::set<std::string> always;

  auto operator<=>(const Recomputing&) const = default;
};

class Parallelizer {
 public:
  Parallelizer(const Model& model, const DeviceMesh& mesh, const ParallelDims& dims, const JobConfig& config,
               PassOptions options)
      : model_(model),
        mesh_(mesh),
        dims_(dims),
        config_(config),
        options_(options),
        tensor_{dims.tp, config.parallelism.enable_loss_parallel},
        context_(model.microbatch, dims.cp, mesh.cp_rank(), config),
        tokens_(model.microbatch.tokens() / dims.cp),
        pieces_(uses_async_tp(config, dims) ? count_async_pieces(tokens_ / dims.tp, dims.tp) : 1),
        result_{.tables = model.tables,
                .token_layout = {context_, dims.tp, mesh.tp_rank(), pieces_},
                .hidden = {tokens_ / dims.tp, model.args.dim, model.microbatch.dtype},
                .first_trained = first_trained_position(model),
                .weights_in_float8 = has_float8_shards(config, dims),
                .experts = choose_expert_parallel(config, model),
                .report = {.async_pieces = pieces_}} {
    if (config.float8.enable_float8_linear) recipe_ = Float8Recipe::from(config.float8);
  }

  ParallelModel run() && {
    const Stopwatch stopwatch;
    if (dims_.cp > 1) shard_tables_for_context_parallel(result_.tables, context_);
    if (dims_.tp > 1) shard_tables_for_tensor_parallel(result_.tables, tensor_, mesh_.tp_rank());
    for (const Unit& unit : model_.units) {
      ParallelUnit& parallel =
          result_.units.emplace_back(ParallelUnit{unit.kind, unit.name, unit.prefix, unit.position});
      const int64_t chunk =
          unit.kind == UnitKind::kHead ? loss_chunk_tokens(tokens_, mesh_, dims_.tp, config_) : tokens_;
      for (int64_t first = 0; first < tokens_; first += chunk) {
        parallel.chunks.push_back({first / dims_.tp, graphs_for(unit, std::min(chunk, tokens_ - first))});
      }
      shard_parameters(model_, mesh_, dims_, parallel, result_.shards);
      result_.report.compiled_units += compiles(unit) ? 1 : 0;
    }
    mark_copies(result_, mesh_);
    result_.report.seconds = stopwatch.seconds();
    return std::move(result_);
  }

 private:
  bool trains() const { return model_.trains(); }

  bool compiles(const Unit& unit) const {
    constexpr std::array kComponents = {"embedding", "model", "loss"};  // by UnitKind
    return is_compiled(config_, dims_) &&
           std::ranges::count(config_.compile.components, kComponents.at(static_cast<size_t>(unit.kind))) > 0;
  }

  Recomputing recomputing(const Unit& block) const {
    const Recomputation mode = recomputation_for(config_, model_.args.n_layers, block.layer());
    if (mode != Recomputation::kPerOp) return {mode};
    return {mode, always_recomputed(config_.activation_checkpoint, model_, block)};
  }

  // Of the unit's frozen parameters, and of its input if nothing before it trains.
  std::set<std::string> unwanted_gradients(const Unit& unit) const {
    std::set<std::string> names;
    if (!has_frozen_) return names;
    for (const Port& port : unit.graph.inputs) {
      if ((port.role == Role::kActivation && unit.position <= result_.first_trained) ||
          (port.role == Role::kParameter && model_.parameter(unit.prefix, port.name).frozen)) {
        names.insert(port.name);
      }
    }
    return names;
  }

  std::shared_ptr<const UnitGraphs> graphs_for(const Unit& unit, int64_t tokens) {
    const bool trains_block = trains() && unit.kind == UnitKind::kBlock;
    const Recomputing recomputation = trains_block ? recomputing(unit) : Recomputing{};
    const std::set<std::string> unwanted = unwanted_gradients(unit);
    std::shared_ptr<const UnitGraphs>& graphs =
        finished_[{describe(unit.graph), tokens, recomputation, unwanted}];
    if (graphs) return graphs;

    const Graph usual = differentiated(unit, tokens, unwanted, result_.experts);
    UnitGraphs made{.steady = finish(usual, unit, recomputation, false, result_.report),
                    .jit = compiles(unit) && generates_kernels(config_, dims_)};
    PassReport uncounted;
    const bool has_history = recipe_.any_delayed() && unit.kind == UnitKind::kBlock;
    if (has_history) made.variants[{.is_first = true}] = finish(usual, unit, recomputation, true, uncounted);
    if (result_.experts.may_overflow() && has_experts(unit)) {
      ExpertParallel unlimited = result_.experts;
      unlimited.capacity = ExpertParallel::kUnlimited;
      const Graph roomy = differentiated(unit, tokens, unwanted, unlimited);
      for (const bool is_first : has_history ? std::vector{false, true} : std::vector{false})
        made.variants[{is_first, true}] = finish(roomy, unit, {Recomputation::kFull}, is_first, uncounted);
    } else if (has_history) {
      made.variants[{true, true}] = made.of({.is_first = true});
    }
    graphs = std::make_shared<const UnitGraphs>(std::move(made));
    return graphs;
  }

  bool has_experts(const Unit& unit) const {
    return unit.kind == UnitKind::kBlock && model_.args.has_experts(unit.layer());
  }

  Graph differentiated(const Unit& unit, int64_t tokens, const std::set<std::string>& unwanted,
                       const ExpertParallel& experts) {
    Graph graph = unit.graph;
    if (dims_.cp > 1) graph = apply_context_parallel(graph, context_, result_.tables);
    if (tokens != tokens_) graph = with_tokens(graph, tokens);
    if (dims_.tp > 1) graph = apply_tensor_parallel(graph, model_, unit, tensor_);
    if (has_experts(unit))
      graph = apply_expert_parallel(graph, experts, mesh_.rank_in(Channel::kExpert), result_.tables);
    if (trains()) differentiate(graph);
    drop_gradients(graph, [&](const Port& port) { return unwanted.contains(port.name); });
    split_gradient_sums(graph);
    return graph;
  }

  Float8Lowering float8_lowering(const Unit& unit, bool first_step) const {
    Float8Lowering lowering{recipe_, result_.weights_in_float8, first_step, options_.any_float8_layout};
    if (unit.kind != UnitKind::kHead) return lowering;
    // A history has one place for a microbatch, where the head has many chunks.
    lowering.recipe.delayed = {};
    if (model_.args.tie_embeddings) lowering.weights_arrive_in_float8 = false;  // the embedding reads it too
    return lowering;
  }

  // Whether each pass's weight gradients go straight into a reduce-scatter, with nothing added to them first.
  bool sends_gradients_at_once(const Unit& unit) const {
    return unit.kind == UnitKind::kBlock && dims_.pp == 1 && dims_.shards() > 1;
  }

  Graph finish(const Graph& both_passes, const Unit& unit, const Recomputing& recomputation, bool first_step,
               PassReport& report) const {
    Graph graph = lower_float8_linears(both_passes, float8_lowering(unit, first_step));
    if (!trains()) drop_float8_observations(graph);
    if (config_.compile.fold_adds) fold_adds_into_matmuls(graph);
    if (sends_gradients_at_once(unit)) narrow_weight_gradients(graph, reduce_dtype(config_));
    apply_recomputation(graph, recomputation.mode, recomputation.always);
    if (unit.kind == UnitKind::kHead) {
      // Its gradients are made at once, so a chunk's logits are gone before the next chunk's exist.
      for (Node& node : graph.nodes) node.phase = Phase::kForward;
    } else {
      if (pieces_ > 1) report.async_sites += apply_async_tensor_parallel(graph, pieces_);
      if (result_.experts.all_to_all) overlap_expert_exchanges(graph);
      if (options_.split_backward) split_weight_gradients(graph);
    }
    if (config_.memory_use.keep_transposes) take_transposed_weights(graph);
    if (compiles(unit)) {
      ++report.compiled_graphs;
      report.kernels_before += count_kernels(graph);
      fuse(graph);
      report.kernels_after += count_kernels(graph);
    }
    return graph;
  }

  const Model& model_;
  const DeviceMesh& mesh_;
  const ParallelDims& dims_;
  const JobConfig& config_;
  PassOptions options_;
  TensorParallel tensor_;
  ContextLayout context_;
  int64_t tokens_;  // of a microbatch, on one context-parallel rank
  int pieces_;
  bool has_frozen_ = std::ranges::any_of(model_.parameters, &Parameter::frozen);
  Float8Recipe recipe_;
  std::map<std::tuple<std::string, int64_t, Recomputing, std::set<std::string>>,
           std::shared_ptr<const UnitGraphs>>
      finished_;
  ParallelModel result_;
};

}  // namespace

ParallelModel parallelize_llama(const Model& model, const DeviceMesh& mesh, const ParallelDims& parallel_dims,
                                const JobConfig& job_config, PassOptions options) {
  return Parallelizer(model, mesh, parallel_dims, job_config, options).run();
}

// A weight that is never gathered is also cast once per step, not once per microbatch.
bool has_float8_shards(const JobConfig& config, const ParallelDims& dims) {
  const JobConfig::Float8& float8 = config.float8;
  return float8.enable_float8_linear && float8.recipe_name == "tensorwise" &&
         (float8.gathers_bytes() || dims.shards() == 1);
}

bool is_compiled(const JobConfig& config, const ParallelDims& dims) {
  return config.training.compile || uses_async_tp(config, dims);
}

bool generates_kernels(const JobConfig& config, const ParallelDims& dims) {
  return is_compiled(config, dims) &&
         (config.compile.backend == "kernels" || config.compile.backend == "cudagraphs");
}

}  // namespace titan
