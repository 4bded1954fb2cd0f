// RowPrograms on the CPU.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "torchtitan_cpp/device/kernel.h"

namespace titan::cpu {

// A CpuKernel for each request, all of which hold a RowProgram. Interpreted and generated kernels give the
// same bits, on any processor and at any thread count; only which NaN they make may differ.
std::vector<std::unique_ptr<Kernel>> prepare_row_kernels(std::span<const KernelRequest> requests,
                                                         const CompileOptions& options,
                                                         CompileReport& report);

}  // namespace titan::cpu
