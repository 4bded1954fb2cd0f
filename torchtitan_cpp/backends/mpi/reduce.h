#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "torchtitan_cpp/graph/matrix.h"

namespace titan::mpi {

// Combines float32 or bfloat16 arrays element by element: in float32, in the order given, rounding once at
// the end. `output` may be one of `inputs`.
void reduce(DType dtype, Reduction reduction, std::span<const std::byte* const> inputs, std::byte* output,
            int64_t count);

}  // namespace titan::mpi
