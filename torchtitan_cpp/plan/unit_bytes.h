// What a unit's kernels read and write, which sets the time of all but its matmuls and attention.
#pragma once

#include <optional>

#include "torchtitan_cpp/train/job_plan.h"

namespace titan {

// For one microbatch, forward and backward.
struct UnitBytes {
  double other = 0;  // by kernels that are neither matmuls nor attention
  int other_kernels = 0;
  double total = 0;
};

// The mean over this rank's units of a kind; empty if it has none. Recomputation counts. What happens once a
// step does not, nor does the reading of a gradient that is being accumulated.
std::optional<UnitBytes> mean_bytes(const JobPlan& plan, UnitKind kind);

}  // namespace titan
