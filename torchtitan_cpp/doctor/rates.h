// Measured rates, and the ranks that lag. Sizes grow until the work is long enough to time, so the same code
// suits a GPU and a CPU. Both calls are collective.
#pragma once

#include "torchtitan_cpp/doctor/check_collectives.h"
#include "torchtitan_cpp/doctor/findings.h"

namespace titan {

void report_matmul_rates(Device& device, ProcessGroup& world, Findings& findings);
void report_collective_rates(Connection& connection, Findings& findings);

// The ranks whose rate is under `share` of the median.
std::vector<int> slow_ranks(const std::vector<double>& rates, double share);

}  // namespace titan
