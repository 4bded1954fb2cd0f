#pragma once

#include <cstdint>
#include <string>

#include "torchtitan_cpp/base/dtype.h"

namespace titan {

// The shape of every value: dense and row-major. Activations have a row per token; a scalar is 1 x 1.
struct Matrix {
  int64_t rows = 1;
  int64_t cols = 1;
  DType dtype = DType::kFloat32;

  int64_t elements() const { return rows * cols; }
  int64_t bytes() const { return elements() * size_of(dtype); }
  bool operator==(const Matrix&) const = default;
};

// "bf16[512,256]"
std::string describe(const Matrix& matrix);

enum class Reduction : uint8_t { kSum, kMax };  // kMax carries NaN through

}  // namespace titan
