#include "parallelisms/fsdp_traffic.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <utility>

namespace titan {
namespace {

struct Grouping {
  bool UnitCall::* needs;
  std::function<bool(const ParallelUnit&)> keeps;
  bool keep_across_head = false;
};

// A unit stays resident while no other unit needs the same kind of buffer. Returns each call's residency, or
// -1.
std::vector<int> group_calls(std::span<const UnitCall> calls, const Grouping& grouping,
                             std::vector<Residency>& residencies) {
  std::vector<int> residency_of(calls.size(), -1);
  std::map<const ParallelUnit*, int> latest;
  std::array<const ParallelUnit*, 2> recent{};  // the last two units that needed one
  for (size_t i = 0; i < calls.size(); ++i) {
    const UnitCall& call = calls[i];
    if (!(call.*grouping.needs)) continue;
    const bool after_head =
        call.phase == Phase::kBackward && call.unit == recent[1] && recent[0]->kind == UnitKind::kHead;
    if (!latest.contains(call.unit) || !(grouping.keeps(*call.unit) || call.unit == recent[0] ||
                                         (grouping.keep_across_head && after_head))) {
      latest[call.unit] = static_cast<int>(residencies.size());
      residencies.push_back({call.unit, i});
    }
    residency_of[i] = latest[call.unit];
    residencies[residency_of[i]].last_call = i;
    if (call.unit != recent[0]) recent = {call.unit, recent[0]};
  }
  return residency_of;
}

Array find_or_add(StateLayout& state, const std::string& key, const Matrix& shape, MemoryKind kind) {
  return state.arrays().contains(key) ? state.at(key) : state.add(key, shape, kind);
}

// Room for all `shards` shards of a weight or its gradient: in `persistent`, or else a temporary.
Array whole_array(const Residency& residency, int shard, MemoryKind kind, const Matrix& own, int shards,
                  StateLayout* persistent, ProgramBuilder& builder) {
  const Matrix shape{1, own.elements() * shards, own.dtype};
  const ParallelUnit& unit = *residency.unit;
  const std::string& name =
      std::ranges::find_if(unit.shards, [&](const auto& entry) { return entry.second == shard; })->first;
  const bool is_gradient = kind == MemoryKind::kGradients;
  if (persistent != nullptr)
    return find_or_add(*persistent, fmt::format("fsdp.{}.{}{}", unit.name, name, is_gradient ? ".grad" : ""),
                       shape, kind);
  const Array whole = builder.temporary(shape, kind);
  builder.set_name(whole.region, unit.prefix + name + (is_gradient ? ", whole gradient" : ", gathered"));
  return whole;
}

// The arguments of a collective on each channel, from each segment's input and output.
class SegmentList {
 public:
  void add(Channel channel, const Array& shard, const Region& input, const Region& output) {
    Call& call = calls_[channel];
    call.segments.push_back({shard.shape.elements(), shard.shape.dtype});
    call.inputs.push_back(input);
    call.outputs.push_back(output);
  }

  void emit(ProgramBuilder& builder, CollectiveKind kind) && {
    for (auto& [channel, call] : calls_) {
      call.inputs.insert(call.inputs.end(), call.outputs.begin(), call.outputs.end());
      builder.collective(channel, {kind, call.segments}, call.inputs);
    }
  }

 private:
  struct Call {
    std::vector<Segment> segments;
    std::vector<Region> inputs;
    std::vector<Region> outputs;
  };

  std::map<Channel, Call> calls_;
};

int count_shards(const ShardArrays& shard, ProgramBuilder& builder) {
  return builder.catalog().ranks(shard.gather);
}

bool shards_any(ProgramBuilder& builder) {
  return builder.catalog().ranks(Channel::kGather) > 1 || builder.catalog().ranks(Channel::kExpertGather) > 1;
}

}  // namespace

WeightGatherer::WeightGatherer(std::span<const UnitCall> calls, const std::vector<ShardArrays>& shards,
                               const FsdpPolicy& policy, Round round, ProgramBuilder& builder)
    : shards_(shards), round_(round), builder_(builder), policy_(policy), residency_of_(calls.size(), -1) {
  if (!shards_any(builder)) return;
  const auto keeps = [&](const ParallelUnit& /*unit*/) { return policy.keep_weights; };
  residency_of_ = group_calls(calls, {&UnitCall::reads_weights, keeps, policy.keep_last_block}, residencies_);
}

void WeightGatherer::before_call(size_t call) {
  current_ = residency_of_[call];
  if (current_ < 0) return;
  // The first residency that has not begun.
  const auto upcoming =
      std::ranges::upper_bound(residencies_, call, {}, &Residency::first_call) - residencies_.begin();
  const int64_t wanted = std::min(upcoming + (policy_.prefetch ? 1 : 0), std::ssize(residencies_));
  while (gathered_ < wanted) gather(residencies_[gathered_++]);
}

void WeightGatherer::gather(Residency& residency) {
  builder_.set_label(residency.unit->name + " weights");
  StateLayout* persistent = policy_.keep_weights ? round_.persistent : nullptr;
  SegmentList list;
  for (const auto& [name, shard] : residency.unit->shards) {
    const int count = count_shards(shards_[shard], builder_);
    if (count == 1) continue;
    const Array& own = shards_[shard].compute;
    const Array whole =
        whole_array(residency, shard, MemoryKind::kGatheredWeights, own.shape, count, persistent, builder_);
    residency.arrays[shard] = whole;
    list.add(shards_[shard].gather, own, own.region, whole.region);
  }
  if (round_.first || persistent == nullptr) std::move(list).emit(builder_, CollectiveKind::kAllGather);
}

Region WeightGatherer::weight(int shard, const Matrix& shape) const {
  if (count_shards(shards_[shard], builder_) == 1) return shards_[shard].compute.region;
  return residencies_.at(current_).arrays.at(shard).region.part(0, shape.bytes());
}

Region WeightGatherer::transposed_weight(int shard, const Matrix& shape) {
  if (const auto known = transposes_.find(shard); known != transposes_.end()) return known->second;
  const Array transposed = round_.persistent != nullptr
                               ? find_or_add(*round_.persistent, fmt::format("fsdp.transposed.{}", shard),
                                             shape, MemoryKind::kGatheredWeights)
                               : builder_.temporary(shape, MemoryKind::kGatheredWeights);
  if (round_.first) {
    const Matrix stored{shape.cols, shape.rows, shape.dtype};
    builder_.transpose({weight(shard, stored), stored}, transposed);
  }
  return transposes_[shard] = transposed.region;
}

GradientReducer::GradientReducer(std::span<const UnitCall> calls, const std::vector<ShardArrays>& shards,
                                 std::vector<bool> awaits_more, const FsdpPolicy& policy, Round round,
                                 GradientStore& store, ProgramBuilder& builder)
    : calls_(calls),
      shards_(shards),
      awaits_more_(std::move(awaits_more)),
      round_(round),
      store_(store),
      builder_(builder),
      policy_(policy),
      sharded_(shards_any(builder)),
      final_call_(shards.size()) {
  const auto keeps = [&](const ParallelUnit& unit) { return sharded_ && policy.keeps_gradients_of(unit); };
  residency_of_ = group_calls(calls, {&UnitCall::writes_gradients, keeps}, residencies_);
  for (const Residency& residency : residencies_) {
    for (const auto& [name, shard] : residency.unit->shards) {
      final_call_[shard] = std::max(final_call_[shard], residency.last_call);
      if (!round.first &&
          (persistent_state_of(residency) == nullptr || count_shards(shards[shard], builder) == 1))
        store.resume(shard);
    }
  }
}

// Null unless its whole gradients pass from round to round.
StateLayout* GradientReducer::persistent_state_of(const Residency& residency) const {
  return sharded_ && policy_.keeps_gradients_of(*residency.unit) ? round_.persistent : nullptr;
}

void GradientReducer::before_call(size_t call) { current_ = residency_of_[call]; }

Binding GradientReducer::gradient(int shard, const Matrix& shape) {
  const int count = count_shards(shards_[shard], builder_);
  if (count == 1) {
    const auto [sum, started] = store_.open(shard);
    return {sum.region, started};
  }
  const Array& own = shards_[shard].master;
  Residency& residency = residencies_.at(current_);
  StateLayout* persistent = persistent_state_of(residency);
  const auto [found, is_new] = residency.arrays.try_emplace(shard);
  Array& whole = found->second;
  if (is_new) {
    whole = whole_array(residency, shard, MemoryKind::kGradients,
                        {own.shape.rows, own.shape.cols, shape.dtype}, count, persistent, builder_);
  }
  const bool starts = is_new && (round_.first || persistent == nullptr);
  if (starts) builder_.zero(whole.elements(shape.elements(), whole.shape.elements() - shape.elements()));
  return {whole.region.part(0, shape.bytes()), !starts};
}

void GradientReducer::after_call(size_t call) {
  if (!calls_[call].writes_gradients) return;
  complete();
  const Residency& residency = residencies_[residency_of_[call]];
  if (call != residency.last_call) return;
  if (persistent_state_of(residency) != nullptr && !round_.last) {
    release(residency);  // those that are not sharded
  } else if (sharded_) {
    reduce_scatter(residency);
  } else {
    reduce_replicas(residency);
  }
}

void GradientReducer::finish() {
  while (!in_flight_.empty()) complete();
}

Array GradientReducer::to_send(const Array& gradient) {
  if (gradient.shape.dtype == policy_.reduce_dtype) return gradient;
  const Array narrow = builder_.temporary(
      Matrix{gradient.shape.rows, gradient.shape.cols, policy_.reduce_dtype}, MemoryKind::kGradients);
  builder_.convert(gradient, narrow);
  return narrow;
}

void GradientReducer::reduce_scatter(const Residency& residency) {
  builder_.set_label(residency.unit->name + " gradients");
  InFlight& flight = in_flight_.emplace_back(InFlight{&residency, true});
  SegmentList list;
  for (const auto& [shard, whole] : residency.arrays) {
    const auto [own, started] = store_.open(shard);
    Array result = own;
    if (started || own.shape.dtype != policy_.reduce_dtype) {
      result = builder_.temporary(Matrix{own.shape.rows, own.shape.cols, policy_.reduce_dtype},
                                  MemoryKind::kGradients);
      flight.terms.push_back({own, result, !started});
    }
    list.add(shards_[shard].reduce, result, flight.inputs.emplace_back(to_send(whole).region), result.region);
  }
  std::move(list).emit(builder_, CollectiveKind::kReduceScatter);
}

void GradientReducer::complete() {
  for (const InFlight& flight : std::exchange(in_flight_, {})) {
    builder_.set_label(flight.residency->unit->name + " gradients");
    for (const Region& input : flight.inputs) builder_.keep_alive(input);
    for (const auto& [gradient, value, replaces] : flight.terms) {
      if (replaces) {
        builder_.convert(value, gradient);
      } else {
        builder_.add_into(gradient, value);
      }
    }
    if (flight.is_reduce_scatter) {
      reduce_replicas(*flight.residency);
    } else {
      release(*flight.residency);
    }
  }
}

void GradientReducer::reduce_replicas(const Residency& residency) {
  builder_.set_label(residency.unit->name + " gradients");
  if (!round_.last || builder_.catalog().ranks(Channel::kReplica) == 1) return release(residency);
  InFlight flight{&residency, false};
  std::vector<Array> bucket;
  for (const auto& [name, shard] : residency.unit->shards) {
    if (!shards_[shard].trains || final_call_[shard] != residency.last_call) continue;
    const Array own = store_.total(shard);
    const Array& sent = bucket.emplace_back(to_send(own));
    if (sent.shape != own.shape) flight.terms.push_back({own, sent, true});
  }
  if (bucket.empty()) return release(residency);
  builder_.all_reduce(Channel::kReplica, bucket, Reduction::kSum);
  in_flight_.push_back(std::move(flight));
}

void GradientReducer::release(const Residency& residency) {
  for (const auto& [name, shard] : residency.unit->shards) {
    if (!shards_[shard].trains) continue;
    if (!round_.last || final_call_[shard] != residency.last_call) {
      store_.close(shard);
    } else if (!awaits_more_[shard]) {
      store_.finish(shard);
    }
  }
}

}  // namespace titan
