// What a RowProgram should compute, one element at a time.
#pragma once

#include <vector>

#include "torchtitan_cpp/doctor/run_kernel.h"

namespace titan::testing {

// Each instruction rounds to float32; sums, exp and log are taken in float64 first.
std::vector<HostMatrix> row_reference(const RowProgram& program, const KernelArguments& arguments);

}  // namespace titan::testing
