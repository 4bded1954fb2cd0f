// Writes a RowProgram as ordinary arithmetic:
//
//   RowBuilder b({x_shape, weight_shape});
//   const Expr x = b.input(0);
//   b.store(x / sqrt(row_sum(x * x)) * b.input(1), DType::kBFloat16);
//   RowProgram program = b.finish();
#pragma once

#include <vector>

#include "torchtitan_cpp/graph/row_program.h"

namespace titan {

class RowBuilder;

// A value in a program under construction, or a literal.
class Expr {
 public:
  // NOLINTNEXTLINE(google-explicit-constructor): so that `x + 1` reads well
  Expr(float literal) : literal_(literal) {}

 private:
  friend class RowBuilder;
  Expr(RowBuilder* builder, int index) : builder_(builder), index_(index) {}

  RowBuilder* builder_ = nullptr;
  int index_ = -1;
  float literal_ = 0;
};

class RowBuilder {
 public:
  // The grid is as large as the largest input along each axis.
  explicit RowBuilder(std::vector<Matrix> inputs);
  RowBuilder(const RowBuilder&) = delete;
  RowBuilder& operator=(const RowBuilder&) = delete;

  int64_t rows() const { return program_.rows; }
  int64_t cols() const { return program_.cols; }
  DType dtype(int input) const { return program_.inputs.at(input).dtype; }

  Expr input(int index, int64_t stretch = 1);  // see Opcode::kLoad; an input has one stretch
  Expr constant(float value);

  // Appends an instruction, unless an equal one exists. At least one operand is not a literal.
  static Expr apply(Opcode opcode, const std::vector<Expr>& operands, DType dtype = DType::kFloat32);

  // Each adds the next output.
  void store(Expr value, DType dtype);
  void store_transposed(Expr value, DType dtype);
  void reduce_rows(Expr value, Reduction reduction);  // to float32, one per column
  void reduce_all(Expr value, Reduction reduction);   // to a float32 scalar
  void store_like(Expr value, const RowOutput& form);

  // Drops the instructions that no output needs.
  RowProgram finish() const;

 private:
  Expr append(const Instruction& instruction);
  int index_of(Expr value);
  Extent extent_of(Expr value);

  RowProgram program_;
};

inline Expr operator+(Expr a, Expr b) { return RowBuilder::apply(Opcode::kAdd, {a, b}); }
inline Expr operator-(Expr a, Expr b) { return RowBuilder::apply(Opcode::kSubtract, {a, b}); }
inline Expr operator*(Expr a, Expr b) { return RowBuilder::apply(Opcode::kMultiply, {a, b}); }
inline Expr operator/(Expr a, Expr b) { return RowBuilder::apply(Opcode::kDivide, {a, b}); }
inline Expr operator-(Expr a) { return RowBuilder::apply(Opcode::kNegate, {a}); }
inline Expr abs(Expr a) { return RowBuilder::apply(Opcode::kAbs, {a}); }
inline Expr exp(Expr a) { return RowBuilder::apply(Opcode::kExp, {a}); }
inline Expr log(Expr a) { return RowBuilder::apply(Opcode::kLog, {a}); }
inline Expr sqrt(Expr a) { return RowBuilder::apply(Opcode::kSqrt, {a}); }
inline Expr floor_power_of_two(Expr a) { return RowBuilder::apply(Opcode::kFloorPowerOfTwo, {a}); }
inline Expr round_to(DType dtype, Expr a) { return RowBuilder::apply(Opcode::kRound, {a}, dtype); }
inline Expr swap_pairs(Expr a) { return RowBuilder::apply(Opcode::kSwapPairs, {a}); }
inline Expr row_sum(Expr a) { return RowBuilder::apply(Opcode::kRowSum, {a}); }
inline Expr row_max(Expr a) { return RowBuilder::apply(Opcode::kRowMax, {a}); }
inline Expr max(Expr a, Expr b) { return RowBuilder::apply(Opcode::kMax, {a, b}); }
inline Expr min(Expr a, Expr b) { return RowBuilder::apply(Opcode::kMin, {a, b}); }
inline Expr less(Expr a, Expr b) { return RowBuilder::apply(Opcode::kLess, {a, b}); }
inline Expr equal(Expr a, Expr b) { return RowBuilder::apply(Opcode::kEqual, {a, b}); }
inline Expr hash(Expr a, Expr b) { return RowBuilder::apply(Opcode::kHash, {a, b}); }
inline Expr round_stochastically(Expr a, Expr noise) {
  return RowBuilder::apply(Opcode::kRoundStochastically, {a, noise});
}
inline Expr select(Expr test, Expr yes, Expr no) {
  return RowBuilder::apply(Opcode::kSelect, {test, yes, no});
}

}  // namespace titan
