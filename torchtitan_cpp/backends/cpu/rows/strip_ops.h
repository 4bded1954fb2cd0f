// The interpreter's vector loops, for the best instruction set of this processor.
#pragma once

#include <array>

#include "torchtitan_cpp/backends/cpu/rows/tile.h"
#include "torchtitan_cpp/graph/row_program.h"

namespace titan::cpu {

// A strip is a buffer of floats with this shape. The padding after each row holds anything.
struct StripShape {
  Index rows = 1;
  Index cols = 0;

  Index pitch() const { return (cols + kMaxLanes - 1) / kMaxLanes * kMaxLanes; }
};

struct Operand {
  const float* data = nullptr;
  bool uniform = false;  // one float for each row, instead of a strip
};

// A place in a matrix in memory.
struct Window {
  void* data = nullptr;
  Matrix matrix;
  Index row = 0;
  Index col = 0;
  Index stretch = 1;  // for a load: see Opcode::kLoad
};

struct StripOps {
  // Any instruction but a load or a row reduction. `out` may be an operand.
  void (*compute)(const Instruction&, StripShape, const std::array<Operand, 3>&, float* out);
  // The matrix repeats along both axes.
  void (*load)(const Window& from, StripShape, float* out);
  void (*store)(const float* strip, StripShape, const Window& to, bool accumulate);
  void (*reduce_each_row)(Reduction, const float* strip, StripShape, float* results);
  // Folds the rows, in order, into a padded row.
  void (*reduce_each_column)(Reduction, const float* strip, StripShape, float* partials);
};

const StripOps& strip_ops();

}  // namespace titan::cpu
