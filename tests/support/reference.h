// What each kernel should compute, as plain float64 loops.
#pragma once

#include <vector>

#include "tests/support/exact.h"
#include "torchtitan_cpp/doctor/run_kernel.h"

namespace titan::testing {

std::vector<double> to_doubles(const HostMatrix& matrix);

// The outputs before rounding. Attention neither reads `out` and `stats` nor returns `stats`. A RowProgram's
// results count as their own magnitudes, which suits only programs whose sums do not cancel.
std::vector<ExactArray> reference_outputs(const KernelSpec& spec, const KernelArguments& arguments);

}  // namespace titan::testing
