#include "torchtitan_cpp/graph/row_program.h"

#include <fmt/core.h>

#include <algorithm>

namespace titan {
namespace {

std::string describe(const RowProgram& program, const Instruction& instruction) {
  constexpr std::array kNames = {
      "load",    "const", "neg", "abs", "exp", "log", "sqrt", "pow2", "round", "swap", "row_sum",
      "row_max", "add",   "sub", "mul", "div", "max", "min",  "less", "equal", "hash", "round_stochastically",
      "select"};
  static_assert(kNames.size() == static_cast<size_t>(Opcode::kSelect) + 1);
  std::string text = kNames.at(static_cast<size_t>(instruction.opcode));
  if (instruction.opcode == Opcode::kLoad) {
    text += fmt::format(" in{}:{}", instruction.input, describe(program.inputs.at(instruction.input)));
    if (instruction.stretch > 1) text += fmt::format(" stretched {}", instruction.stretch);
  }
  if (instruction.opcode == Opcode::kConstant) text += fmt::format(" {}", instruction.constant);
  if (instruction.opcode == Opcode::kRound) text += fmt::format(" {}", name_of(instruction.dtype));
  for (int i = 0; i < operand_count(instruction.opcode); ++i) {
    text += fmt::format(" %{}", instruction.operands.at(i));
  }
  return text;
}

}  // namespace

int operand_count(Opcode opcode) {
  if (opcode <= Opcode::kConstant) return 0;
  if (opcode <= Opcode::kRowMax) return 1;
  return opcode == Opcode::kSelect ? 3 : 2;
}

Matrix RowProgram::shape_of(const RowOutput& output) const {
  Matrix shape{output.extent.rows ? rows : 1, output.extent.cols ? cols : 1, output.dtype};
  if (output.transposed) std::swap(shape.rows, shape.cols);
  return shape;
}

bool RowProgram::has_row_reduction() const {
  return std::ranges::any_of(instructions, is_row_reduction, &Instruction::opcode);
}

std::string describe(const RowProgram& program) {
  std::string text =
      fmt::format("rows[{},{}] of {} inputs", program.rows, program.cols, program.inputs.size());
  for (size_t i = 0; i < program.instructions.size(); ++i) {
    text += fmt::format("; %{} = {}", i, describe(program, program.instructions[i]));
  }
  for (const RowOutput& output : program.outputs) {
    text += fmt::format("; {} {}= ", describe(program.shape_of(output)), output.accumulate ? "+" : "");
    if (output.reduction) text += *output.reduction == Reduction::kSum ? "sum " : "max ";
    text += fmt::format("{}%{}", output.transposed ? "transposed " : "", output.value);
  }
  return text;
}

}  // namespace titan
