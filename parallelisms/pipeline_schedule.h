// A pipeline schedule, as a table that one executor runs.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace titan {

enum class ActionKind : uint8_t {
  kForward,
  kBackward,  // input and weight gradients together
  kInputGradient,
  kWeightGradient,
};

struct Action {
  ActionKind kind = ActionKind::kForward;
  int stage = 0;
  int microbatch = 0;

  bool operator==(const Action&) const = default;
};

struct PipelineSchedule {
  int microbatches = 1;
  std::vector<int> rank_of_stage = {0};

  // By rank, then by tick; every row has one length, and an empty slot is idle. An action needs only actions
  // of earlier ticks. Ticks give sends and receives one global order; at run time no rank waits for a tick.
  std::vector<std::vector<std::optional<Action>>> slots = {
      {Action{ActionKind::kForward}, Action{ActionKind::kBackward}}};

  int stages() const { return static_cast<int>(rank_of_stage.size()); }
  bool splits_backward() const;
};

}  // namespace titan
