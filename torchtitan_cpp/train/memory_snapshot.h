// A step's buffers by name. Memory is planned, so one snapshot is true of every step, and needs no device.
#pragma once

#include "torchtitan_cpp/train/job_plan.h"

namespace titan {

// Only where the programs differ from those of lower ranks: on each pipeline and context-parallel rank.
void write_memory_snapshot(const JobPlan& plan, int rank);

}  // namespace titan
