// Schedules written in torchtitan's CSV format: a line per rank, and in each cell an action such as 2F0.
#pragma once

#include <string>

#include "parallelisms/pipeline_schedule.h"

namespace titan {

struct CsvSchedule {
  ActionOrders orders;
  int stages = 0;
  int microbatches = 0;
};

// Refuses a file that is not a complete schedule for `ranks` ranks, or would deadlock, naming the rank and
// the action. Empty cells are skipped.
CsvSchedule read_schedule_csv(const std::string& path, int ranks);

}  // namespace titan
