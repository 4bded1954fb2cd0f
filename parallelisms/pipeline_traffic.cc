#include "parallelisms/pipeline_traffic.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace titan {

PipelineTraffic::PipelineTraffic(const Pipeline& pipeline, int pp_rank, const ParallelModel& model,
                                 ProgramBuilder& builder)
    : hidden_(model.hidden), builder_(builder) {
  const PipelineSchedule& schedule = pipeline.schedule;
  for (const std::vector<TimedAction>& row : schedule.rows) {
    for (const auto& [action, start, end] : row) {
      const std::optional<int> receiver = schedule.receiver_of(action);
      if (!receiver) continue;
      const int from = schedule.rank_of_stage[action.stage];
      const int to = schedule.rank_of_stage[*receiver];
      const bool send = from == pp_rank;
      if (send == (to == pp_rank)) continue;
      const Boundary boundary{pipeline.stage_starts[std::max(*receiver, action.stage)], action.microbatch,
                              action.kind != ActionKind::kForward};
      if (boundary.is_gradient && boundary.position <= model.first_trained) continue;
      pending_.emplace(end, Transfer{boundary, send ? to : from, send, *receiver});
    }
  }
}

Region& PipelineTraffic::buffer(const Boundary& boundary) {
  const auto [found, is_new] = buffers_.try_emplace(boundary);
  if (is_new) {
    found->second = builder_.temporary(hidden_.bytes());
    builder_.set_name(found->second, fmt::format("{} {} of microbatch {}",
                                                 boundary.is_gradient ? "hidden gradient" : "hidden state",
                                                 boundary.position, boundary.microbatch));
  }
  return found->second;
}

void PipelineTraffic::before_action(const TimedAction& timed, int64_t next_action_start) {
  const Action& action = timed.action;
  const auto is_input = [&](const auto& entry) {
    const Transfer& transfer = entry.second;
    return transfer.stage == action.stage && transfer.boundary.microbatch == action.microbatch &&
           transfer.boundary.is_gradient == (action.kind != ActionKind::kForward);
  };
  if (std::any_of(pending_.begin(), pending_.upper_bound(timed.start), is_input))
    exchange_before(timed.start + 1);
  for (const auto& [tick, transfer] : pending_) {
    if (tick > next_action_start) break;
    if (!transfer.send) builder_.keep_alive(buffer(transfer.boundary));
  }
}

void PipelineTraffic::after_action() {
  for (const Region& region : std::exchange(sent_, {})) builder_.keep_alive(region);
}

void PipelineTraffic::exchange_before(int64_t tick) {
  const auto end = pending_.lower_bound(tick);
  if (end == pending_.begin()) return;
  CollectiveSpec spec{CollectiveKind::kExchange};
  std::vector<Region> arguments;
  for (const bool send : {true, false}) {
    for (auto entry = pending_.begin(); entry != end; ++entry) {
      const Transfer& transfer = entry->second;
      if (transfer.send != send) continue;
      spec.segments.push_back({hidden_.elements(), hidden_.dtype, transfer.peer, send});
      arguments.push_back(buffer(transfer.boundary));
      if (send) sent_.push_back(arguments.back());
    }
  }
  builder_.set_label(fmt::format("tick {}", pending_.begin()->first));
  builder_.collective(Channel::kPipeline, spec, arguments);
  pending_.erase(pending_.begin(), end);
}

}  // namespace titan
