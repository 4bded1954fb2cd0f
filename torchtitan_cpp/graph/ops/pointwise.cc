#include "torchtitan_cpp/graph/ops/pointwise.h"

#include <numbers>

#include "torchtitan_cpp/base/error.h"

namespace titan {
namespace {

Expr sigmoid(Expr x) { return 1 / (1 + exp(-x)); }

// Of the first two inputs, which are the gate and what it lets through.
void store_swiglu_gradients(RowBuilder& b, Expr gradient) {
  const Expr gate = b.input(0);
  const Expr up = b.input(1);
  const Expr open = sigmoid(gate);
  b.store(gradient * up * open * (1 + gate * (1 - open)), b.dtype(0));
  b.store(gradient * (gate * open), b.dtype(1));
}

Gradients swiglu_backward(const BackwardCall& call) {
  const auto body = [](RowBuilder& b) { store_swiglu_gradients(b, b.input(2)); };
  const Tensors results =
      apply_rows("swiglu_backward", {call.inputs[0], call.inputs[1], call.gradient()}, {body});
  return {results[0], results[1]};
}

// A function of one element, and its derivative there. What a kernel does not need is dropped.
struct ValueAndSlope {
  Expr value;
  Expr slope;
};

Tensor activate(const std::string& name, Tensor x, ValueAndSlope (*function)(Expr)) {
  const auto body = [function](RowBuilder& b) { b.store(function(b.input(0)).value, b.dtype(0)); };
  const auto backward = [name, function](const BackwardCall& call) -> Gradients {
    const auto chain = [function](RowBuilder& b) {
      b.store(function(b.input(0)).slope * b.input(1), b.dtype(0));
    };
    return {apply_rows(name + "_backward", {call.inputs[0], call.gradient()}, {chain})[0]};
  };
  return apply_rows(name, {x}, {body, backward})[0];
}

constexpr float kTwiceDensityAtZero = std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;

// The tail is Abramowitz and Stegun's formula 26.2.17, whose error is below 7.5e-8, as float32's own is.
ValueAndSlope exact_gelu(Expr x) {
  const Expr density = exp(x * x * -0.5F) * (kTwiceDensityAtZero / 2);
  const Expr t = 1 / (1 + abs(x) * 0.2316419F);
  Expr series = t * 1.330274429F;
  for (const float coefficient : {-1.821255978F, 1.781477937F, -0.356563782F, 0.319381530F})
    series = t * (series + coefficient);
  const Expr tail = density * series;
  const Expr below = select(less(x, 0), tail, 1 - tail);
  return {x * below, below + x * density};
}

// (1 + tanh(u)) / 2 is sigmoid(2 u).
ValueAndSlope approximate_gelu(Expr x) {
  constexpr float kLinear = 2 * kTwiceDensityAtZero;
  constexpr float kCubic = kLinear * 0.044715F;
  const Expr open = sigmoid(x * (kLinear + x * x * kCubic));
  return {x * open, open + x * open * (1 - open) * (kLinear + x * x * (3 * kCubic))};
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

Tensor scaled(Tensor x, float factor) {
  const auto body = [factor](RowBuilder& b) { b.store(b.input(0) * factor, b.dtype(0)); };
  const auto backward = [factor](const BackwardCall& call) -> Gradients {
    return {scaled(call.gradient(), factor)};
  };
  return apply_rows("scaled", {x}, {body, backward})[0];
}

Tensor add_bias(Tensor x, Tensor bias) {
  const auto body = [](RowBuilder& b) { b.store(b.input(0) + b.input(1), b.dtype(0)); };
  const auto backward = [](const BackwardCall& call) -> Gradients {
    const auto sum = [](RowBuilder& b) { b.reduce_rows(b.input(0), Reduction::kSum); };
    return {call.gradient(), apply_rows("bias_gradient", {call.gradient()}, {sum})[0]};
  };
  return apply_rows("bias", {x, bias}, {body, backward})[0];
}

Tensor gelu(Tensor x) { return activate("gelu", x, exact_gelu); }

Tensor tanh_gelu(Tensor x) { return activate("tanh_gelu", x, approximate_gelu); }

Tensor relu(Tensor x) {
  return activate("relu", x, [](Expr e) { return ValueAndSlope{max(e, 0), less(0, e)}; });
}

Tensor swiglu(Tensor gate, Tensor up) {
  const auto body = [](RowBuilder& b) { b.store(b.input(0) * sigmoid(b.input(0)) * b.input(1), b.dtype(0)); };
  return apply_rows("swiglu", {gate, up}, {body, swiglu_backward})[0];
}

Tensor weighted_swiglu(Tensor gate, Tensor up, Tensor weights) {
  const auto body = [](RowBuilder& b) {
    b.store(b.input(0) * sigmoid(b.input(0)) * b.input(1) * b.input(2), b.dtype(0));
  };
  const auto backward = [](const BackwardCall& call) -> Gradients {
    const auto chain = [](RowBuilder& b) {
      store_swiglu_gradients(b, b.input(2) * b.input(3));
      b.store(row_sum(b.input(0) * sigmoid(b.input(0)) * b.input(1) * b.input(2)), DType::kFloat32);
    };
    const Tensors results =
        apply_rows("weighted_swiglu_backward",
                   {call.inputs[0], call.inputs[1], call.gradient(), call.inputs[2]}, {chain});
    return {results[0], results[1], results[2]};
  };
  return apply_rows("weighted_swiglu", {gate, up, weights}, {body, backward})[0];
}

Tensor rope(Tensor x, Tensor cos, Tensor sin) { return rotate({x, cos, sin}, false); }

Tensor transpose(Tensor x) { return apply_op<Transpose>({x})[0]; }

}  // namespace titan
