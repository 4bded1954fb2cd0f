// What each kernel should compute, as plain float64 loops. RowPrograms have row_reference.h.
#pragma once

#include <vector>

#include "tests/support/exact.h"
#include "torchtitan_cpp/doctor/run_kernel.h"

namespace titan::testing {

std::vector<double> to_doubles(const HostMatrix& matrix);

// The outputs before rounding. Attention neither reads `out` and `stats` nor returns `stats`.
std::vector<ExactArray> reference_outputs(const KernelSpec& spec, const KernelArguments& arguments);

}  // namespace titan::testing
