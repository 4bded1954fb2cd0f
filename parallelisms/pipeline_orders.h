// The schedules that have names.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "parallelisms/pipeline_schedule.h"

namespace titan {

struct PipelineShape {
  int ranks = 1;
  int stages_per_rank = 1;
  int microbatches = 1;  // any number, for every schedule
};

struct NamedSchedule {
  std::string_view name;  // as JobConfig spells it
  int default_stages_per_rank = 1;
  bool allows_other_counts = false;
  ActionOrders (*orders)(const PipelineShape&) = nullptr;
};

std::span<const NamedSchedule> named_schedules();

// Refuses a name that is not among them.
const NamedSchedule& find_schedule(std::string_view name);

}  // namespace titan
