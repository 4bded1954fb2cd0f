// One real step of one rank, without the other ranks, the data or the tokenizer.
#pragma once

#include "torchtitan_cpp/train/job_plan.h"

namespace titan {

// Compiles, allocates and runs everything, but a collective only fills its outputs with zeros. Returns how
// much memory that took: what a GPU no longer has free, or on a CPU the growth of the process's resident
// size.
int64_t measure_step_memory(const JobPlan& plan, Device& device);

}  // namespace titan
