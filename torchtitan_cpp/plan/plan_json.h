// plan.json. The JSON of hardware profiles, which hardware.h declares, is implemented beside it.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "torchtitan_cpp/plan/search.h"

namespace titan {

struct PlanExtras {
  std::optional<int64_t> measured_memory_bytes;
  std::span<const FoundLayout> layouts;
};

std::string to_json(const Forecast& forecast, const PlanExtras& extras = {});

}  // namespace titan
