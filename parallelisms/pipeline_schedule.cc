#include "parallelisms/pipeline_schedule.h"

#include <algorithm>

namespace titan {

bool PipelineSchedule::splits_backward() const {
  const auto is_split = [](const std::optional<Action>& slot) {
    return slot && slot->kind == ActionKind::kInputGradient;
  };
  return std::ranges::any_of(slots, [&](const auto& row) { return std::ranges::any_of(row, is_split); });
}

}  // namespace titan
