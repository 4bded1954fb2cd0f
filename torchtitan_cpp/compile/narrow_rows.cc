#include "torchtitan_cpp/compile/narrow_rows.h"

#include <algorithm>

#include "torchtitan_cpp/compile/split_rows.h"

namespace titan {
namespace {

bool can_narrow(const RowProgram& program, int64_t cols) {
  const auto fills_grid = [&](const Matrix& m) { return m.rows == program.rows && m.cols == program.cols; };
  const auto repeats_evenly = [&](const Matrix& m) { return m.cols == program.cols || cols % m.cols == 0; };
  const auto ignores_rows = [](const RowOutput& output) {
    return !output.transposed && output.reduction != Reduction::kSum &&
           output.extent.rows == output.extent.cols;
  };
  const auto needs_whole_rows = [&](const Instruction& instruction) {
    return is_row_reduction(instruction.opcode) || instruction.stretch > 1 ||
           (instruction.opcode == Opcode::kSwapPairs && cols % 2 != 0);
  };
  return cols > 1 && program.cols % cols == 0 && std::ranges::any_of(program.inputs, fills_grid) &&
         std::ranges::all_of(program.inputs, repeats_evenly) &&
         std::ranges::all_of(program.outputs, ignores_rows) &&
         std::ranges::none_of(program.instructions, needs_whole_rows);
}

}  // namespace

// An input as wide as the grid is cut as the grid is. A row of a narrower one serves all the pieces of a row.
std::optional<RowProgram> narrow_rows(const RowProgram& program, int64_t cols) {
  if (!can_narrow(program, cols)) return std::nullopt;
  const int64_t pieces = program.cols / cols;
  std::vector<Matrix> shapes = program.inputs;
  for (Matrix& shape : shapes) {
    if (shape.cols == program.cols) shape = {shape.rows * pieces, cols, shape.dtype};
  }
  RowBuilder builder(shapes);
  const std::vector<Expr> values = replay_rows(program, builder, [&](int index) -> std::optional<Expr> {
    const Instruction& load = program.instructions[index];
    if (load.opcode != Opcode::kLoad) return std::nullopt;
    return builder.input(load.input, program.inputs[load.input].cols == program.cols ? 1 : pieces);
  });
  for (const RowOutput& output : program.outputs) builder.store_like(values[output.value], output);
  return builder.finish();
}

}  // namespace titan
