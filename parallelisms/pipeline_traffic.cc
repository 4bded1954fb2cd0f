#include "parallelisms/pipeline_traffic.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace titan {

PipelineTraffic::PipelineTraffic(const Pipeline& pipeline, int pp_rank, const Matrix& hidden,
                                 ProgramBuilder& builder)
    : hidden_(hidden), builder_(builder) {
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
      std::vector<Transfer>& group = pending_[end];
      group.insert(send ? group.begin() : group.end(), {boundary, send ? to : from, send});
    }
  }
}

Region PipelineTraffic::buffer(const Boundary& boundary) {
  const auto [found, is_new] = buffers_.try_emplace(boundary);
  if (is_new) found->second = builder_.temporary(hidden_.bytes());
  return found->second;
}

void PipelineTraffic::exchange_until(int64_t tick) {
  for (; !pending_.empty() && pending_.begin()->first <= tick; pending_.erase(pending_.begin())) {
    CollectiveSpec spec{CollectiveKind::kExchange};
    std::vector<Region> arguments;
    for (const auto& [boundary, peer, send] : pending_.begin()->second) {
      spec.segments.push_back({hidden_.elements(), hidden_.dtype, peer, send});
      arguments.push_back(buffer(boundary));
      if (send) sent_.push_back(arguments.back());
    }
    builder_.set_label(fmt::format("tick {}", pending_.begin()->first));
    builder_.collective(Channel::kPipeline, spec, arguments);
  }
}

void PipelineTraffic::before_action(int64_t next_action_start) {
  for (const auto& [tick, group] : pending_) {
    if (tick > next_action_start) break;
    for (const Transfer& transfer : group) {
      if (!transfer.send) builder_.keep_alive(buffer(transfer.boundary));
    }
  }
}

void PipelineTraffic::after_action() {
  for (const Region& region : std::exchange(sent_, {})) builder_.keep_alive(region);
}

}  // namespace titan
