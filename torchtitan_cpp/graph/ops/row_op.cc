#include "torchtitan_cpp/graph/ops/row_op.h"

#include <algorithm>

#include "torchtitan_cpp/base/error.h"

namespace titan {
namespace {

Placement partial(Reduction reduction) {
  return reduction == Reduction::kSum ? Placement::kPartialSum : Placement::kPartialMax;
}

// The placement of each instruction's value.
std::vector<Placement> trace_placements(const RowProgram& program, std::span<const Type> inputs,
                                        const std::string& name) {
  std::vector<Placement> placements;
  for (const Instruction& instruction : program.instructions) {
    Placement placement = Placement::kReplicate;
    if (instruction.opcode == Opcode::kLoad) placement = inputs[instruction.input].placement;
    for (int i = 0; i < operand_count(instruction.opcode); ++i) {
      const Placement operand = placements[instruction.operands.at(i)];
      check(!is_partial(operand), "{} uses a reduction over sharded columns", name);
      if (operand == Placement::kReplicate) continue;
      check(placement == Placement::kReplicate || placement == operand, "{} mixes shards of rows and columns",
            name);
      placement = operand;
    }
    if (is_row_reduction(instruction.opcode) && placement == Placement::kShardCols) {
      placement = partial(instruction.opcode == Opcode::kRowSum ? Reduction::kSum : Reduction::kMax);
    }
    placements.push_back(placement);
  }
  return placements;
}

}  // namespace

Placement RowOp::required_placement(std::span<const Type> inputs, size_t input) const {
  if (passes_partial_sums(inputs)) return Placement::kPartialSum;
  return Op::required_placement(inputs, input);
}

Resolution RowOp::resolve(std::span<const Type> inputs) const {
  const int64_t width = rules_.row_width;
  if (width == 0) return resolve_on_grid(inputs);
  const Type whole = inputs[0];
  check(whole.shape.cols % width == 0, "{} cannot cut {} into rows of {}", name(), describe(whole), width);
  // A rank that holds some of the columns holds some of the shorter rows.
  const Type cut{{whole.shape.elements() / width, width, whole.shape.dtype},
                 whole.placement == Placement::kShardCols ? Placement::kShardRows : whole.placement};
  std::vector<Type> types(inputs.begin(), inputs.end());
  std::ranges::replace(types, whole, cut);
  Resolution result = resolve_on_grid(types);
  std::ranges::replace(result.outputs, cut, whole);
  return result;
}

Resolution RowOp::resolve_on_grid(std::span<const Type> inputs) const {
  std::vector<Matrix> shapes;
  for (const Type& input : inputs) shapes.push_back(input.shape);
  RowProgram program = build(shapes);
  for (const Type& input : inputs) {
    // Otherwise a shard would be repeated, like a table, along a replicated value.
    check((input.placement != Placement::kShardRows || input.shape.rows == program.rows) &&
              (input.placement != Placement::kShardCols || input.shape.cols == program.cols),
          "{} mixes the shard {} with a whole value", name(), describe(input));
  }
  const std::vector<Placement> placements = output_placements(inputs);
  Resolution result;
  for (size_t i = 0; i < program.outputs.size(); ++i) {
    RowOutput& output = program.outputs[i];
    Type type{program.shape_of(output), passes_partial_sums(inputs) ? Placement::kPartialSum : placements[i]};
    if (rules_.transposes) {
      type = {{type.shape.cols, type.shape.rows, type.shape.dtype}, transposed(type.placement)};
      output.transposed = output.extent.rows && output.extent.cols;  // a vector is its own transpose
    }
    result.outputs.push_back(type);
  }
  result.work = KernelSpec(std::move(program));
  return result;
}

Gradients RowOp::backward(const BackwardCall& call) const {
  return rules_.backward ? rules_.backward(call) : Op::backward(call);
}

bool RowOp::passes_partial_sums(std::span<const Type> inputs) const {
  return rules_.linear &&
         std::ranges::count(inputs, Placement::kPartialSum, &Type::placement) == std::ssize(inputs);
}

RowProgram RowOp::build(std::vector<Matrix> shapes) const {
  RowBuilder builder(std::move(shapes));
  rules_.body(builder);
  return builder.finish();
}

std::vector<Placement> RowOp::output_placements(std::span<const Type> inputs) const {
  // A shard may be a single row or column, along which the builder sees nothing to reduce. So placements are
  // read from the program for two shards.
  std::vector<Matrix> shapes;
  std::vector<Type> complete(inputs.begin(), inputs.end());
  for (Type& input : complete) {
    if (is_partial(input.placement)) input.placement = Placement::kReplicate;
    Matrix& shape = shapes.emplace_back(input.shape);
    if (input.placement == Placement::kShardRows) shape.rows *= 2;
    if (input.placement == Placement::kShardCols) shape.cols *= 2;
  }
  const RowProgram program = build(shapes);
  const std::vector<Placement> values = trace_placements(program, complete, name());
  std::vector<Placement> placements;
  for (const RowOutput& output : program.outputs) {
    Placement placement = values[output.value];
    const bool keeps_shards = placement == Placement::kShardCols && output.extent.cols;
    if (output.reduction && placement != Placement::kReplicate && !keeps_shards) {
      check(!is_partial(placement) || placement == partial(*output.reduction), "{} mixes reductions", name());
      placement = partial(*output.reduction);
    }
    placements.push_back(placement);
  }
  return placements;
}

}  // namespace titan
