// Our own float32 matrix products, for the CPUs where oneDNN's fall well short of the peak on training
// shapes.
#pragma once

#include "torchtitan_cpp/backends/cpu/gemm.h"

namespace titan::cpu {

// As gemm_float32, with operands of any floating-point type. Both give the same bits, and exist only on
// x86-64.
void packed_gemm_avx2(const GemmShape& shape, const Block& a, const Block& b, const Block& out);
void packed_gemm_avx512(const GemmShape& shape, const Block& a, const Block& b, const Block& out);

}  // namespace titan::cpu
