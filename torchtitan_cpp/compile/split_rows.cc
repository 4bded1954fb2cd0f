#include "torchtitan_cpp/compile/split_rows.h"

#include <algorithm>

#include "torchtitan_cpp/compile/row_plan.h"

namespace titan {
namespace {

// How a value follows, without a row reduction, from loads and from statistics: the last values on its way
// that are one per row and come from a reduction.
struct Derivation {
  std::vector<int> sources;  // those instructions, in order
  std::vector<bool> needed;  // by instruction: they, and all that lies between them and the value
};

Derivation derivation_of(const RowProgram& program, int value) {
  const std::vector<Instruction>& all = program.instructions;
  std::vector<bool> is_statistic(all.size());
  for (size_t i = 0; i < all.size(); ++i) {
    is_statistic[i] = is_row_reduction(all[i].opcode) ||
                      (!all[i].extent.cols && std::ranges::any_of(operands_of(all[i]), [&](int each) {
                        return is_statistic[each];
                      }));
  }
  std::vector<bool> needed(all.size());
  needed[value] = true;
  std::vector<int> sources;
  for (int i = value; i >= 0; --i) {
    if (!needed[i]) continue;
    if (is_statistic[i] || all[i].opcode == Opcode::kLoad) {
      sources.insert(sources.begin(), i);
    } else {
      for (const int operand : operands_of(all[i])) needed[operand] = true;
    }
  }
  return {sources, needed};
}

}  // namespace

std::vector<Expr> replay_rows(const RowProgram& program, RowBuilder& builder,
                              const std::function<std::optional<Expr>(int instruction)>& given) {
  std::vector<Expr> results;
  for (const Instruction& instruction : program.instructions) {
    if (const std::optional<Expr> value = given(static_cast<int>(results.size()))) {
      results.push_back(*value);
    } else if (instruction.opcode == Opcode::kConstant) {
      results.push_back(builder.constant(instruction.constant));
    } else {
      std::vector<Expr> operands;
      for (const int operand : operands_of(instruction)) operands.push_back(results[operand]);
      results.push_back(RowBuilder::apply(instruction.opcode, operands, instruction.dtype));
    }
  }
  return results;
}

std::optional<RowSplit> split_off_output(const RowProgram& program, size_t output) {
  const RowOutput& late = program.outputs.at(output);
  if (kind_of(late) != OutputKind::kStore || late.extent != Extent{true, true}) return std::nullopt;
  const std::vector<Instruction>& all = program.instructions;
  const Derivation derivation = derivation_of(program, late.value);
  const std::vector<int>& sources = derivation.sources;

  RowBuilder head(program.inputs);
  const std::vector<Expr> values = replay_rows(program, head, [&](int i) {
    return all[i].opcode == Opcode::kLoad ? std::optional(head.input(all[i].input, all[i].stretch))
                                          : std::nullopt;
  });
  for (const RowOutput& other : program.outputs) {
    if (&other != &late) head.store_like(values[other.value], other);
  }
  RowSplit split;
  std::vector<Matrix> shapes;
  auto next_statistic = static_cast<int>(program.inputs.size());
  for (const int i : sources) {
    const bool is_load = all[i].opcode == Opcode::kLoad;
    split.tail_inputs.push_back(is_load ? all[i].input : next_statistic++);
    shapes.push_back(is_load ? program.inputs[all[i].input]
                             : Matrix{all[i].extent.rows ? program.rows : 1, 1});
    if (!is_load) head.store(values[i], DType::kFloat32);
  }
  split.head = head.finish();

  RowBuilder tail(shapes);
  if (split.head.outputs.empty() || tail.rows() != program.rows || tail.cols() != program.cols)
    return std::nullopt;
  const std::vector<Expr> again = replay_rows(program, tail, [&](int i) -> std::optional<Expr> {
    if (!derivation.needed[i]) return Expr(0);
    const auto source = std::ranges::find(sources, i);
    if (source == sources.end()) return std::nullopt;
    return tail.input(static_cast<int>(source - sources.begin()), all[i].stretch);
  });
  tail.store_like(again[late.value], late);
  split.tail = tail.finish();
  return split;
}

}  // namespace titan
