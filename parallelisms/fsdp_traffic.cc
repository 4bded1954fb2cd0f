#include "parallelisms/fsdp_traffic.h"

#include <fmt/core.h>

#include <algorithm>

namespace titan {
namespace {

struct Grouping {
  bool UnitCall::* needs;
  bool keep = false;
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
    if (!latest.contains(call.unit) ||
        !(grouping.keep || call.unit == recent[0] || (grouping.keep_across_head && after_head))) {
      latest[call.unit] = static_cast<int>(residencies.size());
      residencies.push_back({call.unit, i});
    }
    residency_of[i] = latest[call.unit];
    residencies[residency_of[i]].last_call = i;
    if (call.unit != recent[0]) recent = {call.unit, recent[0]};
  }
  return residency_of;
}

// Room for every rank's shard of a weight or its gradient.
Array whole_array(const Residency& residency, int shard, MemoryKind kind, const Array& own,
                  const Round& round, ProgramBuilder& builder) {
  const Matrix shape{1, own.shape.elements() * builder.catalog().ranks(Channel::kGather), own.shape.dtype};
  const ParallelUnit& unit = *residency.unit;
  const std::string& name =
      std::ranges::find_if(unit.shards, [&](const auto& entry) { return entry.second == shard; })->first;
  const bool is_gradient = kind == MemoryKind::kGradients;
  if (round.carried == nullptr) {
    const Array whole = builder.temporary(shape, kind);
    builder.set_name(whole.region, unit.prefix + name + (is_gradient ? ", whole gradient" : ", gathered"));
    return whole;
  }
  const std::string key = fmt::format("fsdp.{}.{}{}", unit.name, name, is_gradient ? ".grad" : "");
  return round.carried->arrays().contains(key) ? round.carried->at(key) : round.carried->add(key, shape);
}

// The arguments of a collective, from each segment's input and output.
class SegmentList {
 public:
  void add(const Array& shard, const Region& input, const Region& output) {
    segments_.push_back({shard.shape.elements(), shard.shape.dtype});
    inputs_.push_back(input);
    outputs_.push_back(output);
  }

  void emit(ProgramBuilder& builder, Channel channel, CollectiveKind kind) && {
    inputs_.insert(inputs_.end(), outputs_.begin(), outputs_.end());
    builder.collective(channel, {kind, segments_}, inputs_);
  }

 private:
  std::vector<Segment> segments_;
  std::vector<Region> inputs_;
  std::vector<Region> outputs_;
};

}  // namespace

WeightGatherer::WeightGatherer(std::span<const UnitCall> calls, const std::vector<ShardArrays>& shards,
                               const FsdpPolicy& policy, Round round, ProgramBuilder& builder)
    : shards_(shards),
      round_(round),
      builder_(builder),
      prefetch_(policy.prefetch),
      residency_of_(calls.size(), -1) {
  if (builder.catalog().ranks(Channel::kGather) == 1) return;
  residency_of_ = group_calls(calls, {&UnitCall::reads_weights, policy.keep_weights, policy.keep_last_block},
                              residencies_);
}

void WeightGatherer::before_call(size_t call) {
  current_ = residency_of_[call];
  if (current_ < 0) return;
  // The first residency that has not begun.
  const auto upcoming =
      std::ranges::upper_bound(residencies_, call, {}, &Residency::first_call) - residencies_.begin();
  const int64_t wanted = std::min(upcoming + (prefetch_ ? 1 : 0), std::ssize(residencies_));
  while (gathered_ < wanted) gather(residencies_[gathered_++]);
}

void WeightGatherer::gather(Residency& residency) {
  builder_.set_label(residency.unit->name + " weights");
  SegmentList list;
  for (const auto& [name, shard] : residency.unit->shards) {
    const Array& own = shards_[shard].compute;
    const Array whole = whole_array(residency, shard, MemoryKind::kGatheredWeights, own, round_, builder_);
    residency.arrays[shard] = whole;
    list.add(own, own.region, whole.region);
  }
  if (round_.first || round_.carried == nullptr)
    std::move(list).emit(builder_, Channel::kGather, CollectiveKind::kAllGather);
}

Region WeightGatherer::weight(int shard, const Matrix& shape) const {
  if (residencies_.empty()) return shards_[shard].compute.region;
  return residencies_.at(current_).arrays.at(shard).region.part(0, shape.bytes());
}

GradientReducer::GradientReducer(std::span<const UnitCall> calls, const std::vector<ShardArrays>& shards,
                                 const FsdpPolicy& policy, Round round, ProgramBuilder& builder)
    : calls_(calls),
      shards_(shards),
      round_(round),
      builder_(builder),
      sharded_(builder.catalog().ranks(Channel::kReduce) > 1),
      started_(shards.size(), !round.first && round.carried == nullptr),
      final_call_(shards.size()) {
  residency_of_ = group_calls(calls, {&UnitCall::writes_gradients, policy.keep_gradients}, residencies_);
  for (const Residency& residency : residencies_) {
    for (const auto& [name, shard] : residency.unit->shards)
      final_call_[shard] = std::max(final_call_[shard], residency.last_call);
  }
}

void GradientReducer::before_call(size_t call) { current_ = residency_of_[call]; }

Binding GradientReducer::gradient(int shard, const Matrix& shape) {
  const Array& own = shards_[shard].gradient;
  if (!sharded_) {
    const Binding binding{own.region, started_[shard]};
    started_[shard] = true;
    return binding;
  }
  Residency& residency = residencies_.at(current_);
  const auto [found, is_new] = residency.arrays.try_emplace(shard);
  Array& whole = found->second;
  if (is_new) whole = whole_array(residency, shard, MemoryKind::kGradients, own, round_, builder_);
  const bool starts = is_new && (round_.first || round_.carried == nullptr);
  if (starts) builder_.zero(whole.elements(shape.elements(), whole.shape.elements() - shape.elements()));
  return {whole.region.part(0, shape.bytes()), !starts};
}

void GradientReducer::after_call(size_t call) {
  if (!calls_[call].writes_gradients) return;
  complete();
  const Residency& residency = residencies_[residency_of_[call]];
  if (call != residency.last_call || (round_.carried != nullptr && !round_.last)) return;
  if (sharded_) {
    reduce_scatter(residency);
  } else {
    reduce_replicas(residency);
  }
}

void GradientReducer::finish() { complete(); }

void GradientReducer::reduce_scatter(const Residency& residency) {
  builder_.set_label(residency.unit->name + " gradients");
  InFlight& flight = in_flight_.emplace_back(InFlight{&residency});
  SegmentList list;
  for (const auto& [shard, whole] : residency.arrays) {
    Array result = shards_[shard].gradient;
    if (started_[shard])
      result = flight.terms[shard] = builder_.temporary(result.shape, MemoryKind::kGradients);
    started_[shard] = true;
    list.add(result, whole.region, result.region);
  }
  std::move(list).emit(builder_, Channel::kReduce, CollectiveKind::kReduceScatter);
}

void GradientReducer::complete() {
  for (const auto& [residency, terms] : in_flight_) {
    builder_.set_label(residency->unit->name + " gradients");
    for (const auto& [shard, whole] : residency->arrays) builder_.keep_alive(whole.region);
    for (const auto& [shard, term] : terms) builder_.add_into(shards_[shard].gradient, term);
    reduce_replicas(*residency);
  }
  in_flight_.clear();
}

void GradientReducer::reduce_replicas(const Residency& residency) {
  if (!round_.last) return;
  builder_.set_label(residency.unit->name + " gradients");
  std::vector<Array> bucket;
  for (const auto& [name, shard] : residency.unit->shards) {
    if (final_call_[shard] == residency.last_call) bucket.push_back(shards_[shard].gradient);
  }
  builder_.all_reduce(Channel::kReplica, bucket, Reduction::kSum);
}

}  // namespace titan
