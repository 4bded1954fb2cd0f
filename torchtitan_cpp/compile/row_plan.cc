#include "torchtitan_cpp/compile/row_plan.h"

#include <algorithm>
#include <numeric>

#include "torchtitan_cpp/base/error.h"

namespace titan {
namespace {

// A store rounds by itself.
void skip_rounding_before_stores(RowProgram& program) {
  for (RowOutput& output : program.outputs) {
    const Instruction& value = program.instructions.at(output.value);
    if (value.opcode == Opcode::kRound && value.dtype == output.dtype && !output.reduction) {
      output.value = value.operands[0];
    }
  }
}

std::vector<bool> needed_for(const RowProgram& program, std::span<const int> outputs) {
  std::vector<bool> needed(program.instructions.size());
  for (const int output : outputs) needed[program.outputs.at(output).value] = true;
  for (size_t i = needed.size(); i-- > 0;) {
    if (!needed[i]) continue;
    for (const int operand : operands_of(program.instructions[i])) needed.at(operand) = true;
  }
  return needed;
}

bool is_exponential_sum(const RowProgram& program, int instruction) {
  const std::vector<Instruction>& all = program.instructions;
  for (const Opcode opcode : {Opcode::kRowSum, Opcode::kExp}) {
    if (all[instruction].opcode != opcode) return false;
    instruction = all[instruction].operands[0];
  }
  return all[instruction].opcode == Opcode::kSubtract && !all[all[instruction].operands[1]].extent.cols;
}

// Collects what the pass's reductions and outputs need.
void fill_body(const RowProgram& program, RowPass& pass) {
  const std::vector<Instruction>& all = program.instructions;
  std::vector<bool> needed(all.size());
  for (const int reduction : pass.reductions) needed[all[reduction].operands[0]] = true;
  for (const int sum : pass.exponential_sums) needed[exponential_sum(program, sum).terms] = true;
  for (const int output : pass.outputs) needed[program.outputs[output].value] = true;
  for (size_t i = all.size(); i-- > 0;) {
    if (!needed[i] || !all[i].extent.cols) continue;
    for (const int operand : operands_of(all[i])) needed[operand] = true;
  }
  for (int i = 0; i < std::ssize(all); ++i) {
    if (needed[i]) (all[i].extent.cols ? pass.body : pass.uniforms).push_back(i);
  }
}

RowPlan make_plan(const RowProgram& program, std::span<const int> outputs, bool runs_sums) {
  check(!program.has_row_reduction() || !has_output(program, OutputKind::kTransposed),
        "a program with a row reduction cannot store transposed");
  RowPlan plan{.program = program};
  skip_rounding_before_stores(plan.program);
  const auto pass = [&](size_t index) -> RowPass& {
    plan.passes.resize(std::max(plan.passes.size(), index + 1));
    return plan.passes[index];
  };

  const std::vector<bool> needed = needed_for(plan.program, outputs);
  std::vector<size_t> passes_before(program.instructions.size());
  for (int i = 0; i < std::ssize(program.instructions); ++i) {
    if (!needed[i]) continue;
    const Instruction& instruction = program.instructions[i];
    size_t& before = passes_before[i];
    if (runs_sums && is_exponential_sum(program, i)) {
      const auto [terms, shift] = exponential_sum(program, i);
      pass(passes_before[terms]).exponential_sums.push_back(i);
      before = std::max(passes_before[terms] + 1, passes_before[shift]);
      pass(before - 1).after.push_back(i);
      continue;
    }
    for (const int operand : operands_of(instruction)) before = std::max(before, passes_before.at(operand));
    if (is_row_reduction(instruction.opcode)) {
      pass(before++).reductions.push_back(i);
    } else if (!instruction.extent.cols) {
      (before == 0 ? plan.setup : pass(before - 1).after).push_back(i);
    }
  }
  for (const int i : outputs) {
    const int value = plan.program.outputs[i].value;
    const bool by_column = program.instructions[value].extent.cols;
    (by_column ? pass(passes_before[value]).outputs : plan.uniform_outputs).push_back(i);
  }
  for (RowPass& each : plan.passes) fill_body(plan.program, each);
  return plan;
}

}  // namespace

ExponentialSum exponential_sum(const RowProgram& program, int instruction) {
  const std::vector<Instruction>& all = program.instructions;
  const Instruction& difference = all.at(all.at(all.at(instruction).operands[0]).operands[0]);
  return {difference.operands[0], difference.operands[1]};
}

RowPlan plan_rows(const RowProgram& program) {
  std::vector<int> outputs(program.outputs.size());
  std::iota(outputs.begin(), outputs.end(), 0);
  return make_plan(program, outputs, false);
}

RowPlan plan_fewest_passes(const RowProgram& program, std::span<const int> outputs) {
  return make_plan(program, outputs, true);
}

OutputKind kind_of(const RowOutput& output) {
  if (output.reduction) return output.extent.cols ? OutputKind::kPerColumn : OutputKind::kTotal;
  return output.transposed ? OutputKind::kTransposed : OutputKind::kStore;
}

bool has_output(const RowProgram& program, OutputKind kind) {
  return std::ranges::find(program.outputs, kind, kind_of) != program.outputs.end();
}

}  // namespace titan
