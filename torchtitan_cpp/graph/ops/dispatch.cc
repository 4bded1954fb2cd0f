#include "torchtitan_cpp/graph/ops/dispatch.h"

#include "torchtitan_cpp/base/error.h"

namespace titan {
namespace {

// A node's inputs are its kernel's arguments, so a derivative finds the indices that it needs beside those.
Assignment assignment_of(Tensor indices) {
  Graph& graph = *indices.graph;
  const Node* node = graph.producer(indices.id);
  check(node != nullptr && node->as<Assign>() != nullptr, "these indices come from no assignment");
  const auto output = [&](size_t index) { return graph.tensor(node->outputs[index]); };
  return {output(0), output(1), output(2), output(3), output(4)};
}

// x, tokens
class Dispatch : public Op {
 public:
  Dispatch() : Op("dispatch") {}

  Resolution resolve(std::span<const Type> inputs) const override {
    const GatherSpec spec{inputs[0].shape, inputs[1].shape.rows};
    return {{{signature_of(spec).outputs[0]}}, KernelSpec(spec)};
  }

  Gradients backward(const BackwardCall& call) const override {
    return {apply_op<Collect>({call.gradient(), assignment_of(call.inputs[1]).places},
                              call.inputs[0].placement())[0]};
  }
};

// gates, pairs -> a row of `width` gates for each; or with a `result`, the reverse.
class PickGates : public Op {
 public:
  explicit PickGates(int64_t width, std::optional<Type> result = {})
      : Op("pick_gates"), width_(width), result_(result) {}

  Resolution resolve(std::span<const Type> inputs) const override {
    const GatherSpec spec{{inputs[0].shape.elements() / width_, width_}, inputs[1].shape.elements()};
    return {{result_.value_or(Type{signature_of(spec).outputs[0]})}, KernelSpec(spec)};
  }

  Gradients backward(const BackwardCall& call) const override {
    return {apply_op<PickGates>({call.gradient(), assignment_of(call.inputs[1]).places}, width_,
                                call.inputs[0].type())[0]};
  }

 private:
  int64_t width_;
  std::optional<Type> result_;
};

}  // namespace

Resolution Assign::resolve(std::span<const Type> inputs) const {
  const auto [tokens, gates, dtype] = inputs[0].shape;
  const int64_t all = tokens * options_.per_token;
  const GroupSizes sizes = options_.rows > 0 ? options_.sizes : GroupSizes{.expected = all};
  const AssignSpec spec{tokens,          gates / options_.width,
                        options_.width,  options_.rows > 0 ? options_.rows : all,
                        sizes.alignment, options_.has_segments};
  const std::vector<Matrix> shapes = signature_of(spec).outputs;
  return {{{shapes[0], Placement::kReplicate, sizes},
           {shapes[1]},
           {shapes[2]},
           {shapes[3], inputs[0].placement},
           {shapes[4]}},
          KernelSpec(spec)};
}

Assignment assign(Tensor gates, const AssignOptions& options) {
  return assignment_of(apply_op<Assign>({gates}, options)[0]);
}

Resolution Collect::resolve(std::span<const Type> inputs) const {
  const CollectSpec spec{inputs[0].shape, inputs[1].shape.rows, inputs[1].shape.cols};
  return {{{signature_of(spec).outputs[0], placement_.value_or(inputs[1].placement)}}, KernelSpec(spec)};
}

Gradients Collect::backward(const BackwardCall& call) const {
  return {dispatch(call.gradient(), assignment_of(call.inputs[1]))};
}

Tensor dispatch(Tensor x, const Assignment& assignment) {
  return apply_op<Dispatch>({x, assignment.tokens})[0];
}

Tensor collect(Tensor rows, const Assignment& assignment) {
  return apply_op<Collect>({rows, assignment.places})[0];
}

Tensor pick_gates(Tensor gates, const Assignment& assignment) {
  return apply_op<PickGates>({gates, assignment.pairs},
                             gates.shape().cols / assignment.places.shape().cols)[0];
}

}  // namespace titan
