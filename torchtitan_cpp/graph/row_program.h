// The language of everything that fuses: float32 arithmetic over a grid of rows and columns. An operation's
// arithmetic is written once in it; backends interpret it or generate code from it.
//
// Each instruction rounds once, to float32, and no multiply-add is contracted. A backend adds up a reduction
// in an order that depends only on the grid's shape, so a value has the same bits in any program that
// computes it. Recomputation relies on this.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "torchtitan_cpp/graph/matrix.h"

namespace titan {

enum class Opcode : uint8_t {
  // No operand.
  kLoad,      // element (row / stretch % rows, col % cols) of input `input`: broadcasts, and repeats a table
  kConstant,  // `constant`; may be infinite
  // One operand.
  kNegate,
  kAbs,
  kExp,  // right at the extremes too: exp(-inf) = 0, exp(200) = inf, NaN stays NaN
  kLog,
  kSqrt,
  kFloorPowerOfTwo,  // clears the mantissa
  kRound,            // round_to(`dtype`)
  kSwapPairs,        // the operand at column `col ^ 1`; it varies by column, and the column count is even
  kRowSum,           // over the columns, along which the operand varies; later instructions may use it
  kRowMax,
  // Two operands.
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kMax,    // NaN if either is
  kMin,    // likewise
  kLess,   // 1 or 0
  kEqual,  // 1 or 0
  kHash,   // in [1, 2): its 23 mantissa bits are a hash of the operands' bits, the same on every backend
  // The first operand as bfloat16, rounded away from zero if its low 16 bits and the second's carry. So with
  // a
  // hash there, it is right on average. A bfloat16 value stays as it is.
  kRoundStochastically,
  // Three operands.
  kSelect,  // first != 0 ? second : third
};

int operand_count(Opcode opcode);
inline bool is_row_reduction(Opcode opcode) { return opcode == Opcode::kRowSum || opcode == Opcode::kRowMax; }

// The axes of the grid along which a value varies. Never set for an axis of length 1.
struct Extent {
  bool rows = false;
  bool cols = false;

  bool operator==(const Extent&) const = default;
};

struct Instruction {
  Opcode opcode = Opcode::kConstant;
  Extent extent;
  std::array<int, 3> operands = {-1, -1, -1};  // earlier instructions
  int input = -1;
  int64_t stretch = 1;  // how many consecutive rows of the grid read one row of the input
  float constant = 0;
  DType dtype = DType::kFloat32;

  bool operator==(const Instruction&) const = default;
};

struct RowOutput {
  int value = -1;  // an instruction
  DType dtype = DType::kFloat32;
  // Without a reduction, the value's own extent. With one, what is left: the columns, or nothing. Each
  // distinct element of the value counts once, and the value varies by row.
  Extent extent;
  std::optional<Reduction> reduction;
  // Stored as cols x rows. Only for a value that varies along both axes, in a program with no row reduction.
  bool transposed = false;
  // Adds to what the float32 output holds.
  bool accumulate = false;

  bool operator==(const RowOutput&) const = default;
};

// Arguments: the inputs, then the outputs. An output may be the same memory as an input, if both have the
// grid's shape and one type, the output is not transposed and the program has no row reduction.
struct RowProgram {
  int64_t rows = 1;
  int64_t cols = 1;
  std::vector<Matrix> inputs;  // their sizes divide the grid's
  std::vector<Instruction> instructions;
  std::vector<RowOutput> outputs;

  Matrix shape_of(const RowOutput& output) const;
  bool has_row_reduction() const;
  bool operator==(const RowProgram&) const = default;
};

// A listing on one line; equal for equal programs only.
std::string describe(const RowProgram& program);

}  // namespace titan
