// How long a pipeline's programs take if kernels cost their FLOPs and streams behave as a GPU's.
#pragma once

#include <deque>

#include "torchtitan_cpp/train/job_plan.h"

namespace titan::testing {

// `plans` has one rank of each pipeline coordinate. Each stream runs in order, a transfer starts when both of
// its ends have started, and a rank's collectives start in the order in which it issues them. Times are in
// FLOPs; collectives other than transfers are free.
double simulate_round(const std::deque<JobPlan>& plans, double transfer_time);

}  // namespace titan::testing
