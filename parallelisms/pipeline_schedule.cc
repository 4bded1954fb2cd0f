#include "parallelisms/pipeline_schedule.h"

#include <algorithm>
#include <map>

#include "torchtitan_cpp/base/error.h"

namespace titan {
namespace {

class Timer {
 public:
  Timer(const ActionOrders& orders, const std::vector<StageCost>& costs, int64_t transfer_ticks)
      : orders_(orders), costs_(costs), transfer_ticks_(transfer_ticks) {
    schedule_.rank_of_stage.resize(costs.size());
    schedule_.rows.resize(orders.size());
    for (int rank = 0; rank < std::ssize(orders); ++rank) {
      for (const Action& action : orders[rank]) {
        schedule_.rank_of_stage.at(action.stage) = rank;
        schedule_.microbatches = std::max(schedule_.microbatches, action.microbatch + 1);
        ends_[action] = std::nullopt;
      }
    }
  }

  PipelineSchedule run() && {
    for (bool moved = true; moved;) {
      moved = false;
      for (size_t rank = 0; rank < orders_.size(); ++rank) {
        while (advance(rank)) moved = true;
      }
    }
    std::string stuck;
    for (size_t rank = 0; rank < orders_.size(); ++rank) {
      const Action* action = next_of(rank);
      if (action == nullptr) continue;
      const std::vector<Action> inputs = inputs_of(*action);
      const Action& missing = *std::ranges::find_if(inputs, [&](const Action& a) { return !ends_.at(a); });
      stuck += fmt::format("{}rank {}'s {} needs rank {}'s {} first", stuck.empty() ? "" : "; ", rank,
                           describe(*action), schedule_.rank_of_stage[missing.stage], describe(missing));
    }
    if (!stuck.empty()) refuse("the schedule would deadlock: {}", stuck);
    return std::move(schedule_);
  }

 private:
  const Action* next_of(size_t rank) const {
    const size_t done = schedule_.rows[rank].size();
    return done < orders_[rank].size() ? &orders_[rank][done] : nullptr;
  }

  std::vector<Action> inputs_of(const Action& action) const {
    const auto [kind, stage, microbatch] = action;
    if (kind == ActionKind::kWeightGradient) return {{ActionKind::kInputGradient, stage, microbatch}};
    std::vector<Action> inputs;
    if (kind == ActionKind::kForward) {
      if (stage > 0) inputs.push_back({kind, stage - 1, microbatch});
      return inputs;
    }
    inputs.push_back({ActionKind::kForward, stage, microbatch});
    for (const ActionKind later_kind : {ActionKind::kBackward, ActionKind::kInputGradient}) {
      const Action later{later_kind, stage + 1, microbatch};
      if (ends_.contains(later)) inputs.push_back(later);
    }
    return inputs;
  }

  // Whether the rank's next action could run.
  bool advance(size_t rank) {
    const Action* action = next_of(rank);
    if (action == nullptr) return false;
    std::vector<TimedAction>& row = schedule_.rows[rank];
    int64_t start = row.empty() ? 0 : row.back().end;
    for (const Action& input : inputs_of(*action)) {
      const std::optional<int64_t>& end = ends_.at(input);
      if (!end) return false;
      const bool travels = schedule_.rank_of_stage[input.stage] != schedule_.rank_of_stage[action->stage];
      start = std::max(start, *end + (travels ? transfer_ticks_ : 0));
    }
    row.push_back({*action, start, start + costs_[action->stage].of(action->kind)});
    ends_[*action] = row.back().end;
    return true;
  }

  const ActionOrders& orders_;
  const std::vector<StageCost>& costs_;
  int64_t transfer_ticks_;
  std::map<Action, std::optional<int64_t>> ends_;  // unset until the action has run
  PipelineSchedule schedule_;
};

}  // namespace

std::string describe(const Action& action) {
  return fmt::format("{}{}{}", action.stage, kActionLetters.at(static_cast<size_t>(action.kind)),
                     action.microbatch);
}

int64_t StageCost::of(ActionKind kind) const {
  if (kind == ActionKind::kBackward) return input_gradient + weight_gradient;
  if (kind == ActionKind::kInputGradient) return input_gradient;
  return kind == ActionKind::kForward ? forward : weight_gradient;
}

bool PipelineSchedule::splits_backward() const {
  const auto is_split = [](const TimedAction& timed) {
    return timed.action.kind == ActionKind::kInputGradient;
  };
  return std::ranges::any_of(rows, [&](const auto& row) { return std::ranges::any_of(row, is_split); });
}

int64_t PipelineSchedule::ticks() const {
  int64_t ticks = 0;
  for (const std::vector<TimedAction>& row : rows) ticks = std::max(ticks, row.back().end);
  return ticks;
}

std::optional<int> PipelineSchedule::receiver_of(const Action& action) const {
  const int next = action.stage + (action.kind == ActionKind::kForward ? 1 : -1);
  if (action.kind == ActionKind::kWeightGradient || next < 0 || next == stages()) return std::nullopt;
  return next;
}

double PipelineSchedule::bubble_fraction() const {
  const int64_t total = ticks() * std::ssize(rows);
  int64_t idle = total;
  for (const std::vector<TimedAction>& row : rows) {
    for (const TimedAction& timed : row) idle -= timed.end - timed.start;
  }
  return static_cast<double>(idle) / static_cast<double>(total);
}

int PipelineSchedule::peak_activations(int rank) const {
  int held = 0;
  int peak = 0;
  for (const TimedAction& timed : rows.at(rank)) {
    const ActionKind kind = timed.action.kind;
    if (kind == ActionKind::kForward) peak = std::max(peak, ++held);
    if (kind == ActionKind::kBackward || kind == ActionKind::kWeightGradient) --held;
  }
  return peak;
}

PipelineSchedule time_actions(const ActionOrders& orders, const std::vector<StageCost>& costs,
                              int64_t transfer_ticks) {
  return Timer(orders, costs, transfer_ticks).run();
}

}  // namespace titan
