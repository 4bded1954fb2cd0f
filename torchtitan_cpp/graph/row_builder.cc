#include "torchtitan_cpp/graph/row_builder.h"

#include <algorithm>
#include <cmath>

#include "torchtitan_cpp/base/error.h"

namespace titan {

RowBuilder::RowBuilder(std::vector<Matrix> inputs) {
  for (const Matrix& input : inputs) {
    program_.rows = std::max(program_.rows, input.rows);
    program_.cols = std::max(program_.cols, input.cols);
  }
  for (const Matrix& input : inputs) {
    check(input.elements() > 0 && rows() % input.rows == 0 && cols() % input.cols == 0,
          "{} does not broadcast to [{},{}]", describe(input), rows(), cols());
  }
  program_.inputs = std::move(inputs);
}

Expr RowBuilder::input(int index, int64_t stretch) {
  const Matrix& shape = program_.inputs.at(index);
  if (shape.rows == 1) stretch = 1;
  check(rows() % (shape.rows * stretch) == 0, "{} does not stretch to {} rows", describe(shape), rows());
  return append({.opcode = Opcode::kLoad,
                 .extent = {shape.rows > 1, shape.cols > 1},
                 .input = index,
                 .stretch = stretch});
}

Expr RowBuilder::constant(float value) { return append({.opcode = Opcode::kConstant, .constant = value}); }

Expr RowBuilder::apply(Opcode opcode, const std::vector<Expr>& operands, DType dtype) {
  const auto bound = std::ranges::find_if(operands, [](const Expr& e) { return e.builder_ != nullptr; });
  check(bound != operands.end() && std::ssize(operands) == operand_count(opcode),
        "malformed row instruction");
  RowBuilder& builder = *bound->builder_;
  Instruction instruction{.opcode = opcode, .dtype = dtype};
  for (size_t i = 0; i < operands.size(); ++i) {
    instruction.operands.at(i) = builder.index_of(operands[i]);
    const Extent extent = builder.extent_of(operands[i]);
    instruction.extent = {instruction.extent.rows || extent.rows, instruction.extent.cols || extent.cols};
  }
  if (opcode == Opcode::kRound && dtype == DType::kFloat32) return operands[0];
  if (opcode == Opcode::kSwapPairs) {
    check(instruction.extent.cols && builder.cols() % 2 == 0, "swap_pairs needs an even number of columns");
  }
  if (is_row_reduction(opcode)) {
    if (!instruction.extent.cols) return operands[0];
    instruction.extent.cols = false;
  }
  return builder.append(instruction);
}

void RowBuilder::store(Expr value, DType dtype) {
  store_like(value, {.dtype = dtype, .extent = extent_of(value)});
}

void RowBuilder::store_transposed(Expr value, DType dtype) {
  check(extent_of(value) == Extent{true, true}, "only a full matrix is stored transposed");
  store_like(value, {.dtype = dtype, .extent = extent_of(value), .transposed = true});
}

void RowBuilder::reduce_rows(Expr value, Reduction reduction) {
  const Extent extent = extent_of(value);
  if (extent.rows) {
    store_like(value, {.extent = {false, extent.cols}, .reduction = reduction});
  } else {
    store(value, DType::kFloat32);
  }
}

void RowBuilder::reduce_all(Expr value, Reduction reduction) {
  if (extent_of(value).rows) {
    store_like(value, {.reduction = reduction});
  } else {
    store(reduction == Reduction::kSum ? row_sum(value) : row_max(value), DType::kFloat32);
  }
}

void RowBuilder::store_like(Expr value, const RowOutput& form) {
  const int index = index_of(value);
  program_.outputs.push_back(form);
  program_.outputs.back().value = index;
}

RowProgram RowBuilder::finish() const {
  const std::vector<Instruction>& all = program_.instructions;
  std::vector<bool> needed(all.size());
  for (const RowOutput& output : program_.outputs) needed[output.value] = true;
  for (size_t i = all.size(); i-- > 0;) {
    for (int k = 0; needed[i] && k < operand_count(all[i].opcode); ++k) needed[all[i].operands.at(k)] = true;
  }
  RowProgram program = program_;
  program.instructions.clear();
  std::vector<int> moved_to(all.size());
  for (size_t i = 0; i < all.size(); ++i) {
    if (!needed[i]) continue;
    moved_to[i] = static_cast<int>(program.instructions.size());
    Instruction& kept = program.instructions.emplace_back(all[i]);
    for (int k = 0; k < operand_count(kept.opcode); ++k) kept.operands.at(k) = moved_to[kept.operands.at(k)];
  }
  for (RowOutput& output : program.outputs) output.value = moved_to[output.value];
  check(!program.has_row_reduction() || std::ranges::none_of(program.outputs, &RowOutput::transposed),
        "a program with a row reduction cannot store transposed");
  return program;
}

Expr RowBuilder::append(const Instruction& instruction) {
  std::vector<Instruction>& all = program_.instructions;
  auto found = std::ranges::find_if(all, [&](const Instruction& other) {
    return other == instruction && std::signbit(other.constant) == std::signbit(instruction.constant);
  });
  if (found == all.end()) found = all.insert(all.end(), instruction);
  return {this, static_cast<int>(found - all.begin())};
}

int RowBuilder::index_of(Expr value) {
  if (value.builder_ == nullptr) return constant(value.literal_).index_;
  check(value.builder_ == this, "an expression belongs to another row program");
  return value.index_;
}

Extent RowBuilder::extent_of(Expr value) {
  const int index = index_of(value);
  return program_.instructions[index].extent;
}

}  // namespace titan
