// Vectorised element-wise work on rectangular parts of matrices, on the calling thread.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "torchtitan_cpp/graph/matrix.h"

namespace titan::cpu {

// A row-major matrix from some element on. Its extent is the user's business.
struct Block {
  void* data = nullptr;
  int64_t stride = 0;  // in elements
  DType dtype = DType::kFloat32;

  Block at(int64_t row, int64_t col) const {
    return {static_cast<std::byte*>(data) + (row * stride + col) * size_of(dtype), stride, dtype};
  }
  float* floats() const { return static_cast<float*>(data); }
};

// From any floating-point type to float32 or bfloat16, with the values that store_element would give.
void convert_block(const Block& from, const Block& to, int64_t rows, int64_t cols);

// From any floating-point type onto float32.
void add_block(const Block& from, const Block& onto, int64_t rows, int64_t cols);

// Multiplies each float32 element by its row's factor, then by its column's. Unless `rowwise`, all rows and
// all columns share the first factor.
void scale_block(const Block& block, int64_t rows, int64_t cols, const float* row_factors,
                 const float* col_factors, bool rowwise);

// The instruction set that Highway's kernels use on this CPU.
std::string_view simd_name();

}  // namespace titan::cpu
