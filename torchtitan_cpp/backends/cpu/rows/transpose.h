#pragma once

#include <cstdint>

#include "torchtitan_cpp/graph/matrix.h"

namespace titan::cpu {

// Writes the transpose of `from`, which has `shape`, to `to`. Pitches count elements. Only float32 can be
// accumulated.
void transpose(const Matrix& shape, const void* from, int64_t from_pitch, void* to, int64_t to_pitch,
               bool accumulate);

}  // namespace titan::cpu
