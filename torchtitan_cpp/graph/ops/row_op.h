// An operation that fuses. Its author writes the arithmetic; shapes and placements follow from that.
#pragma once

#include <functional>
#include <string>

#include "torchtitan_cpp/graph/graph.h"
#include "torchtitan_cpp/graph/row_builder.h"

namespace titan {

struct RowOpRules {
  std::function<void(RowBuilder&)> body;
  std::function<Gradients(const BackwardCall&)> backward;  // empty if the operation has no derivative
  bool linear = false;      // so partial sums pass through it, if all its inputs are such
  bool transposes = false;  // its outputs are stored transposed
  // Above 0, the body sees each row of the first input, and of any like it, as several rows this wide.
  int64_t row_width = 0;
};

class RowOp : public Op {
 public:
  RowOp(std::string name, RowOpRules rules) : Op(std::move(name)), rules_(std::move(rules)) {}

  Placement required_placement(std::span<const Type> inputs, size_t input) const override;
  Resolution resolve(std::span<const Type> inputs) const override;
  Gradients backward(const BackwardCall& call) const override;

 private:
  Resolution resolve_on_grid(std::span<const Type> inputs) const;
  bool passes_partial_sums(std::span<const Type> inputs) const;
  RowProgram build(std::vector<Matrix> shapes) const;
  std::vector<Placement> output_placements(std::span<const Type> inputs) const;

  RowOpRules rules_;
};

inline Tensors apply_rows(std::string name, const Tensors& inputs, RowOpRules rules) {
  return apply_op<RowOp>(inputs, std::move(name), std::move(rules));
}

}  // namespace titan
