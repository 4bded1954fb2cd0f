// The order in which every backend works through a row of a RowProgram.
//
// A value is uniform if it does not vary by column; it is computed once per row, outside the loops. A pass is
// one loop over the columns. A row reduction ends with its pass, so whatever uses it goes in a later one.
#pragma once

#include <span>
#include <vector>

#include "torchtitan_cpp/graph/row_program.h"

namespace titan {

// Lists of instructions are in the program's order.
struct RowPass {
  std::vector<int> body;      // instructions that vary by column; those of earlier passes are computed again
  std::vector<int> uniforms;  // the uniform instructions that `body` reads
  std::vector<int> reductions;        // row reductions of values in `body`
  std::vector<int> exponential_sums;  // see ExponentialSum; each is finished in some pass's `after`
  std::vector<int> outputs;           // the outputs of values in `body`
  std::vector<int> after;             // uniform instructions that waited for `reductions`
};

struct RowPlan {
  RowProgram program;      // computes the same as the one planned
  std::vector<int> setup;  // uniform instructions that need no row reduction
  std::vector<RowPass> passes;
  std::vector<int> uniform_outputs;  // can be written after the last pass

  bool reduces_rows() const {
    return !passes.empty() && passes.front().reductions.size() + passes.front().exponential_sums.size() > 0;
  }
};

// row_sum(exp(terms - shift)), where the shift is uniform. It can be taken against a running maximum before
// the shift is known, which saves a softmax one pass over the row.
struct ExponentialSum {
  int terms = -1;
  int shift = -1;
};

// For one of RowPass::exponential_sums.
ExponentialSum exponential_sum(const RowProgram& program, int instruction);

// For a CPU, whose cache holds the row. It has no exponential_sums.
RowPlan plan_rows(const RowProgram& program);

// For a GPU, where a pass over a long row reads it again. Leaves out what only the other outputs need.
RowPlan plan_fewest_passes(const RowProgram& program, std::span<const int> outputs);

// What becomes of an output's value.
enum class OutputKind : uint8_t {
  kStore,
  kTransposed,
  kPerColumn,  // reduced over the rows
  kTotal,      // reduced to a scalar
};

OutputKind kind_of(const RowOutput& output);

bool has_output(const RowProgram& program, OutputKind kind);

inline std::span<const int> operands_of(const Instruction& instruction) {
  return std::span(instruction.operands).first(operand_count(instruction.opcode));
}

// For kRowSum and kRowMax.
inline Reduction reduction_of(Opcode opcode) {
  return opcode == Opcode::kRowSum ? Reduction::kSum : Reduction::kMax;
}

}  // namespace titan
