// Float32 matrix products for CPUs whose widest instructions are AVX2, where oneDNN's fall well short of the
// peak on training shapes.
#pragma once

#include "torchtitan_cpp/backends/cpu/gemm.h"

namespace titan::cpu {

// As gemm_float32. Exists only on x86-64.
void gemm_avx2(const GemmShape& shape, const Block& a, const Block& b, const Block& out);

}  // namespace titan::cpu
