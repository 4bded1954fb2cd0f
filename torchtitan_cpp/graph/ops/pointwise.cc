#include "torchtitan_cpp/graph/ops/pointwise.h"

#include "torchtitan_cpp/base/error.h"

namespace titan {
namespace {

Expr sigmoid(Expr x) { return 1 / (1 + exp(-x)); }

Gradients swiglu_backward(const BackwardCall& call) {
  const auto body = [](RowBuilder& b) {
    const Expr gate = b.input(0);
    const Expr up = b.input(1);
    const Expr gradient = b.input(2);
    const Expr open = sigmoid(gate);
    b.store(gradient * up * open * (1 + gate * (1 - open)), b.dtype(0));
    b.store(gradient * (gate * open), b.dtype(1));
  };
  const Tensors results =
      apply_rows("swiglu_backward", {call.inputs[0], call.inputs[1], call.gradient()}, {body});
  return {results[0], results[1]};
}

// The derivative of a rotation is the opposite rotation.
Tensor rotate(const Tensors& inputs, bool back) {
  const auto body = [back](RowBuilder& b) {
    const Expr straight = b.input(0) * b.input(1);
    const Expr crossed = swap_pairs(b.input(0)) * b.input(2);
    b.store(back ? straight - crossed : straight + crossed, b.dtype(0));
  };
  const auto backward = [back](const BackwardCall& call) -> Gradients {
    return {rotate({call.gradient(), call.inputs[1], call.inputs[2]}, !back)};
  };
  return apply_rows(back ? "rope_backward" : "rope", inputs, {body, backward})[0];
}

}  // namespace

Add::Add()
    : RowOp("add",
            {.body = [](RowBuilder& b) { b.store(b.input(0) + b.input(1), b.dtype(0)); },
             .backward = [](const BackwardCall& call) { return Gradients{call.gradient(), call.gradient()}; },
             .linear = true}) {}

Transpose::Transpose()
    : RowOp("transpose",
            {.body = [](RowBuilder& b) { b.store(b.input(0), b.dtype(0)); },
             .backward = [](const BackwardCall& call) { return Gradients{transpose(call.gradient())}; },
             .linear = true,
             .transposes = true}) {}

Tensor operator+(Tensor a, Tensor b) {
  check(a.shape().rows == b.shape().rows && a.shape().cols == b.shape().cols, "cannot add {} and {}",
        describe(a.type()), describe(b.type()));
  return apply_op<Add>({a, b})[0];
}

Tensor swiglu(Tensor gate, Tensor up) {
  const auto body = [](RowBuilder& b) { b.store(b.input(0) * sigmoid(b.input(0)) * b.input(1), b.dtype(0)); };
  return apply_rows("swiglu", {gate, up}, {body, swiglu_backward})[0];
}

Tensor rope(Tensor x, Tensor cos, Tensor sin) { return rotate({x, cos, sin}, false); }

Tensor transpose(Tensor x) { return apply_op<Transpose>({x})[0]; }

}  // namespace titan
