// What plain and grouped matmuls share: cutting their dimensions, and addressing their operands.
#pragma once

#include <algorithm>

#include "torchtitan_cpp/backends/cpu/blocks.h"
#include "torchtitan_cpp/base/numbers.h"

namespace titan::cpu {

inline constexpr int64_t kPieceMultiple = 16;

struct Piece {
  int64_t start = 0;
  int64_t size = 0;
};

// One dimension in at most `pieces` equal pieces, of which the last may be shorter.
class Cut {
 public:
  Cut(int64_t length, int64_t pieces)
      : length_(length), step_(std::min(length, round_up(ceil_div(length, pieces), kPieceMultiple))) {}

  int64_t count() const { return ceil_div(length_, step_); }
  int64_t longest() const { return step_; }
  int64_t shortest() const { return piece(count() - 1).size; }
  Piece piece(int64_t index) const { return {index * step_, std::min(step_, length_ - index * step_)}; }

 private:
  int64_t length_;
  int64_t step_;
};

// An operand, addressed as if it were not transposed.
struct MatmulOperand {
  MatmulOperand(void* data, int64_t rows, int64_t cols, DType dtype, bool is_transposed)
      : stored{data, is_transposed ? rows : cols, dtype}, transposed(is_transposed) {}

  Block at(int64_t down, int64_t across) const {
    return transposed ? stored.at(across, down) : stored.at(down, across);
  }

  // A dense copy of a part, of another type but transposed alike.
  Block copy(Piece down, Piece across, void* buffer, DType dtype) const {
    const Block panel{buffer, transposed ? down.size : across.size, dtype};
    convert_block(at(down.start, across.start), panel, transposed ? across.size : down.size, panel.stride);
    return panel;
  }

  Block stored;
  bool transposed;
};

}  // namespace titan::cpu
