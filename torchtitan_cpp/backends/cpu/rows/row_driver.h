// Runs a RowPlan: threads, uniform values, the order of reductions, and transposes. Only the loops over
// columns are left to an interpreter or to generated code, which therefore give the same bits.
#pragma once

#include <memory>

#include "torchtitan_cpp/backends/cpu/rows/tile.h"
#include "torchtitan_cpp/compile/row_plan.h"
#include "torchtitan_cpp/device/kernel.h"

namespace titan::cpu {

// The passes of one plan.
class PassRunner : public Handle {
 public:
  virtual Index scratch_floats() const { return 0; }

  // Reads the tile's inputs before it writes the same elements of an output. `scratch` is this thread's.
  virtual void run(size_t pass, const Tile& tile, float* scratch) const = 0;
};

// Where a slot starts in Tile::slots.
inline Index instruction_slot(int instruction) { return instruction * kSlotFloats; }
inline Index output_slot(const RowProgram& program, int output) {
  return (std::ssize(program.instructions) + output) * kSlotFloats;
}

std::unique_ptr<Kernel> make_row_kernel(RowPlan plan, std::unique_ptr<PassRunner> passes);

}  // namespace titan::cpu
