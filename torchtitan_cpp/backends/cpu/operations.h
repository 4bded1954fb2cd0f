// The CPU's kernel for each spec but RowProgram, which has rows/.
#pragma once

#include <memory>

#include "torchtitan_cpp/backends/cpu/cpu_kernel.h"

namespace titan::cpu {

std::unique_ptr<CpuKernel> make_kernel(const MatmulSpec& spec);
std::unique_ptr<CpuKernel> make_kernel(const AttentionSpec& spec);
std::unique_ptr<CpuKernel> make_kernel(const GatherSpec& spec);
std::unique_ptr<CpuKernel> make_kernel(const ScatterAddSpec& spec);
std::unique_ptr<CpuKernel> make_kernel(const GroupedMatmulSpec& spec);
std::unique_ptr<CpuKernel> make_kernel(const AssignSpec& spec);
std::unique_ptr<CpuKernel> make_kernel(const CollectSpec& spec);
std::unique_ptr<CpuKernel> make_kernel(const ZeroSpec& spec);

}  // namespace titan::cpu
