#include "parallelisms/round_builder.h"

#include <algorithm>
#include <set>
#include <utility>

#include "parallelisms/pipeline_traffic.h"
#include "torchtitan_cpp/base/error.h"

namespace titan {
namespace {

std::vector<Phase> phases_of(ActionKind kind) {
  if (kind == ActionKind::kBackward) return {Phase::kBackward, Phase::kWeightGradient};
  if (kind == ActionKind::kInputGradient) return {Phase::kBackward};
  return {kind == ActionKind::kForward ? Phase::kForward : Phase::kWeightGradient};
}

}  // namespace

class RoundBuilder::Emitter {
 public:
  Emitter(RoundBuilder& owner, Round round, StepKind kind, const StateBinder& bind, const GradientSink& sink,
          ProgramBuilder& builder)
      : owner_(owner),
        model_(owner.model_),
        schedule_(owner.pipeline_.schedule),
        row_(schedule_.rows.at(owner.pp_rank_)),
        round_(round),
        kind_(kind),
        bind_(bind),
        builder_(builder),
        calls_(list_calls()),
        weights_(calls_, owner.shards_, owner.policy_, round, builder),
        offloader_(builder),
        store_(owner.shards_, round.first, sink, offloader_, builder),
        gradients_(calls_, owner.shards_, list_late_gradients(), owner.policy_, round, store_, builder),
        traffic_(owner.pipeline_, owner.pp_rank_, model_, builder) {}

  void run() {
    for (size_t action = 0; action < row_.size(); ++action) emit_action(action);
    traffic_.exchange_before(schedule_.ticks());
    gradients_.finish();
    if (!round_.last) return;
    sum_partial_gradients();
    sum_tied_gradients();
    const std::vector<bool> late = list_late_gradients();
    for (int shard = 0; shard < std::ssize(late); ++shard) {
      if (late[shard]) store_.finish(shard);
    }
  }

 private:
  const UnitTemplate& template_of(const UnitChunk& chunk) {
    const UnitGraphs& graphs = *chunk.graphs;
    const Graph& graph = graphs.of(kind_);
    return owner_.templates_.try_emplace(&graph, graph, builder_.catalog(), graphs.jit).first->second;
  }

  std::vector<UnitCall> list_calls() {
    std::vector<UnitCall> calls;
    for (const TimedAction& timed : row_) {
      append_calls(timed.action, calls);
      first_calls_.push_back(calls.size());
    }
    return calls;
  }

  void append_calls(const Action& action, std::vector<UnitCall>& calls) {
    const std::vector<int>& starts = owner_.pipeline_.stage_starts;
    std::vector<const ParallelUnit*> units;
    for (const ParallelUnit& unit : model_.units) {
      if (unit.position >= starts[action.stage] && unit.position < starts[action.stage + 1])
        units.push_back(&unit);
    }
    if (action.kind != ActionKind::kForward) std::ranges::reverse(units);
    for (const ParallelUnit* unit : units) {
      const UnitTemplate& tasks = template_of(unit->chunks.front());
      for (const Phase phase : phases_of(action.kind)) {
        const bool reads_weights =
            tasks.touches(phase, Role::kParameter) || tasks.touches(phase, Role::kTransposedParameter);
        calls.push_back({unit, phase, action.microbatch, reads_weights,
                         tasks.touches(phase, Role::kParameterGradient), tasks.has_tasks(phase)});
      }
    }
  }

  void emit_action(size_t index) {
    const TimedAction& timed = row_[index];
    traffic_.before_action(timed, index + 1 < row_.size() ? row_[index + 1].start : timed.end);
    int64_t tick = timed.start;
    const ParallelUnit* unit = nullptr;
    for (size_t call = first_calls_[index]; call < first_calls_[index + 1]; ++call) {
      if (std::exchange(unit, calls_[call].unit) != calls_[call].unit) {
        tick += owner_.pipeline_.unit_costs[unit->position].of(timed.action.kind);
        traffic_.exchange_before(tick);
      }
      emit_call(call);
    }
    traffic_.after_action();
  }

  void emit_call(size_t index) {
    const UnitCall& call = calls_[index];
    const ParallelUnit& unit = *call.unit;
    if (call.has_tasks) offloader_.advance();
    weights_.before_call(index);
    gradients_.before_call(index);
    builder_.set_label(fmt::format(
        "{} {}{}", unit.name, std::string_view("FBW").at(static_cast<size_t>(call.phase)), call.microbatch));
    UnitMemory& memory = memories_[{unit.position, call.microbatch}];
    if (call.phase != Phase::kForward && call.has_tasks) fetch_activations(call, memory);
    for (const UnitChunk& chunk : unit.chunks) {
      // Chunks save nothing for a later phase, and may differ in size.
      if (unit.chunks.size() > 1) memory = {};
      template_of(chunk).emit(
          call.phase, memory, [&](const TemplatePort& port) { return bind(call, chunk, port); }, builder_);
    }
    if (call.phase == Phase::kForward && should_offload(index)) offload_activations(call, memory);
    gradients_.after_call(index);
  }

  // The copy out and the copy back each need another call to run beside.
  bool should_offload(size_t index) const {
    if (!owner_.offloads_activations_) return false;
    const UnitCall& forward = calls_[index];
    int others = 0;
    for (const UnitCall& later : std::span(calls_).subspan(index + 1)) {
      if (!later.has_tasks) continue;
      if (later.unit == forward.unit && later.microbatch == forward.microbatch) return false;
      if (++others == 2) return true;
    }
    return false;
  }

  // What the call's unit saves for its backward pass.
  std::vector<Region*> saved_activations(const UnitCall& call, UnitMemory& memory) {
    std::vector<Region*> saved;
    for (std::optional<Region>& area : saved_by_forward(memory)) {
      if (area) saved.push_back(&*area);
    }
    const UnitTemplate& tasks = template_of(call.unit->chunks.front());
    if (tasks.touches(Phase::kBackward, Role::kActivation) ||
        tasks.touches(Phase::kWeightGradient, Role::kActivation))
      saved.push_back(&traffic_.buffer({call.unit->position, call.microbatch, false}));
    return saved;
  }

  void offload_activations(const UnitCall& call, UnitMemory& memory) {
    for (Region* region : saved_activations(call, memory)) {
      const Region device = std::exchange(*region, builder_.host_temporary(region->bytes));
      offloader_.put_back(device, *region);
    }
  }

  void fetch_activations(const UnitCall& call, UnitMemory& memory) {
    if (!owner_.offloads_activations_) return;
    for (Region* region : saved_activations(call, memory)) {
      if (region->on_host) *region = offloader_.fetch(*region, MemoryKind::kActivations);
    }
  }

  Binding bind(const UnitCall& call, const UnitChunk& chunk, const TemplatePort& port) {
    const ParallelUnit& unit = *call.unit;
    const auto chunk_rows = [&](const Region& whole) -> Binding {
      return {whole.part(chunk.first_row * (port.shape.bytes() / port.shape.rows), port.shape.bytes())};
    };
    switch (port.role) {
      case Role::kActivation:
        return chunk_rows(
            traffic_.buffer({unit.position + (port.is_output ? 1 : 0), call.microbatch, false}));
      case Role::kActivationGradient:
        return chunk_rows(traffic_.buffer({unit.position + (port.is_output ? 0 : 1), call.microbatch, true}));
      case Role::kParameter:
        return {weights_.weight(unit.shards.at(port.name), port.shape)};
      case Role::kTransposedParameter:
        return {weights_.transposed_weight(unit.shards.at(port.name), port.shape)};
      case Role::kParameterGradient:
        return gradients_.gradient(unit.shards.at(port.name), port.shape);
      case Role::kBatch:
        return chunk_rows(bind_(port.role, port.name, call.microbatch).region);
      case Role::kLoss:
      case Role::kGroupLosses:
        return {bind_(port.role, port.name, call.microbatch).region,
                !started_sums_.insert(port.role).second || !round_.first};
      case Role::kTable:
        return bind_(port.role, port.name, call.microbatch);
      default:
        return bind_(port.role, unit.prefix + port.name, call.microbatch);
    }
  }

  bool is_tied_across_ranks(size_t shard) const {
    return model_.shards[shard].parameter.tied && owner_.shards_[shard].trains &&
           schedule_.rank_of_stage.front() != schedule_.rank_of_stage.back();
  }

  // By shard, whether one of the two sums below is still to come when its unit is done.
  std::vector<bool> list_late_gradients() const {
    std::vector<bool> late(model_.shards.size());
    for (size_t i = 0; i < late.size(); ++i)
      late[i] = model_.shards[i].partial_gradient || is_tied_across_ranks(i);
    return late;
  }

  // A sequence-parallel norm saw only some tokens. Sums commute, so one call at the end serves every
  // microbatch.
  void sum_partial_gradients() {
    builder_.set_label("replicated gradients");
    std::vector<Array> partial;
    for (int i = 0; i < std::ssize(model_.shards); ++i) {
      if (model_.shards[i].partial_gradient) partial.push_back(store_.total(i));
    }
    builder_.all_reduce(Channel::kTensor, partial, Reduction::kSum);
  }

  // The first and last stage each hold a tied table. Both add the same two terms, so the copies stay
  // identical.
  void sum_tied_gradients() {
    const int first = schedule_.rank_of_stage.front();
    const int last = schedule_.rank_of_stage.back();
    const int peer = owner_.pp_rank_ == first ? last : first;
    for (int i = 0; i < std::ssize(model_.shards); ++i) {
      if (!is_tied_across_ranks(i)) continue;
      builder_.set_label("tied gradients");
      const Array own = store_.total(i);
      const Array other = builder_.temporary(own.shape, MemoryKind::kGradients);
      const int64_t count = own.shape.elements();
      builder_.collective(Channel::kPipeline,
                          {CollectiveKind::kExchange,
                           {{count, DType::kFloat32, peer, true}, {count, DType::kFloat32, peer, false}}},
                          {own.region, other.region});
      builder_.add_into(own, other);
    }
  }

  RoundBuilder& owner_;
  const ParallelModel& model_;
  const PipelineSchedule& schedule_;
  const std::vector<TimedAction>& row_;
  Round round_;
  StepKind kind_;
  const StateBinder& bind_;
  ProgramBuilder& builder_;
  std::vector<size_t> first_calls_ = {0};  // by action, and last the number of calls
  std::vector<UnitCall> calls_;
  WeightGatherer weights_;
  Offloader offloader_;
  GradientStore store_;
  GradientReducer gradients_;
  PipelineTraffic traffic_;
  std::map<std::pair<int, int>, UnitMemory> memories_;  // by position and microbatch
  std::set<Role> started_sums_;
};

RoundBuilder::RoundBuilder(const ParallelModel& model, const Pipeline& pipeline, int pp_rank,
                           const std::vector<ShardArrays>& shards, const FsdpPolicy& policy,
                           bool offloads_activations)
    : model_(model),
      pipeline_(pipeline),
      pp_rank_(pp_rank),
      shards_(shards),
      policy_(policy),
      offloads_activations_(offloads_activations) {}

void RoundBuilder::emit(Round round, StepKind kind, const StateBinder& bind, const GradientSink& sink,
                        ProgramBuilder& builder) {
  Emitter(*this, round, kind, bind, sink, builder).run();
}

FsdpPolicy fsdp_policy(const JobConfig& config, const ParallelDims& dims) {
  const std::string& reshard = config.parallelism.fsdp_reshard_after_forward;
  const bool keep_for_pipeline = dims.pp > 1 && reshard != "always";
  return {.prefetch = config.parallelism.fsdp_prefetch,
          .keep_weights = reshard == "never" || keep_for_pipeline || config.memory_use.keep_weights,
          .keep_last_block = reshard == "default",
          .keep_gradients = keep_for_pipeline,
          .keep_embedding_gradient = dims.pp == 1 && config.parallelism.fsdp_reduce_embedding_once.value_or(
                                                         config.memory_use.keep_embedding_gradient),
          .reduce_dtype = reduce_dtype(config)};
}

}  // namespace titan
