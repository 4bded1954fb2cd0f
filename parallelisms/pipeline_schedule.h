// A pipeline schedule, as a table that one executor runs.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace titan {

enum class ActionKind : uint8_t {
  kForward,
  kBackward,  // input and weight gradients together
  kInputGradient,
  kWeightGradient,
};
inline constexpr std::string_view kActionLetters = "FBIW";  // by ActionKind

struct Action {
  ActionKind kind = ActionKind::kForward;
  int stage = 0;
  int microbatch = 0;

  auto operator<=>(const Action&) const = default;
};

// "2F0": stage, kind and microbatch
std::string describe(const Action& action);

// By rank, its actions in order. Each stage is on one rank, which runs F and then either B, or I and W, once
// for each microbatch.
using ActionOrders = std::vector<std::vector<Action>>;

// Takes the ticks from `start` up to `end`.
struct TimedAction {
  Action action;
  int64_t start = 0;
  int64_t end = 0;
};

// The ticks that a stage, or a unit, takes for one microbatch; each is at least 1.
struct StageCost {
  int64_t forward = 1;
  int64_t input_gradient = 1;
  int64_t weight_gradient = 1;

  int64_t of(ActionKind kind) const;
};

// Ticks are estimated time. They give sends and receives one global order; at run time no rank waits for a
// tick, and a wrong estimate costs only speed.
struct PipelineSchedule {
  int microbatches = 1;
  std::vector<int> rank_of_stage;
  std::vector<std::vector<TimedAction>> rows;  // by rank, in order

  int stages() const { return static_cast<int>(rank_of_stage.size()); }
  bool splits_backward() const;
  int64_t ticks() const;

  // The stage that needs an action's result, unless it is the action's own.
  std::optional<int> receiver_of(const Action& action) const;

  // The share of all ranks' time that is idle.
  double bubble_fraction() const;

  // The most forward passes that a rank has begun and whose B or W it has not finished.
  int peak_activations(int rank) const;
};

// Starts each action as soon as its rank is free and its inputs have arrived. `costs` is by stage. Refuses
// orders that deadlock, naming the action at which each rank is stuck.
PipelineSchedule time_actions(const ActionOrders& orders, const std::vector<StageCost>& costs,
                              int64_t transfer_ticks = 0);

}  // namespace titan
