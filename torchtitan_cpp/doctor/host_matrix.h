#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "torchtitan_cpp/graph/matrix.h"

namespace titan {

// A kernel's argument in host memory, for checks rather than speed. It starts as zeros.
struct HostMatrix {
  explicit HostMatrix(const Matrix& matrix) : shape(matrix), bytes(matrix.bytes()) {}

  float get(int64_t index) const { return load_element(shape.dtype, bytes.data(), index); }
  float get(int64_t row, int64_t col) const { return get(row * shape.cols + col); }
  void set(int64_t index, float value) { store_element(shape.dtype, bytes.data(), index, value); }

  bool operator==(const HostMatrix&) const = default;

  Matrix shape;
  std::vector<std::byte> bytes;
};

}  // namespace titan
