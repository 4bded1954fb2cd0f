#include "torchtitan_cpp/graph/ops/norm.h"

#include "torchtitan_cpp/graph/ops/row_op.h"

namespace titan {
namespace {

Expr row_mean(const RowBuilder& b, Expr x) { return row_sum(x) / static_cast<float>(b.cols()); }

// The backward pass finds these again, since it reads the row anyway.
struct RowStatistics {
  Expr centred;
  Expr inverse_deviation;
};

RowStatistics statistics(const RowBuilder& b, Expr x, const NormOptions& options) {
  const Expr centred = options.centre ? x - row_mean(b, x) : x;
  return {centred, 1 / sqrt(row_mean(b, centred * centred) + options.epsilon)};
}

Gradients normalize_backward(const BackwardCall& call, const NormOptions& options) {
  const bool weighted = call.inputs.size() > 1;
  const bool biased = call.inputs.size() > 2;
  const auto body = [=](RowBuilder& b) {
    const Expr gradient = b.input(0);
    const auto [centred, inverse] = statistics(b, b.input(1), options);
    const Expr scaled = weighted ? gradient * b.input(2) : gradient;
    Expr across = scaled - centred * (row_mean(b, scaled * centred) * inverse * inverse);
    if (options.centre) across = across - row_mean(b, scaled);
    b.store(across * inverse, b.dtype(1));
    if (weighted) b.reduce_rows(gradient * (centred * inverse), Reduction::kSum);
    if (biased) b.reduce_rows(gradient, Reduction::kSum);
  };
  Tensors inputs = {call.gradient()};
  inputs.insert(inputs.end(), call.inputs.begin(), call.inputs.end() - (biased ? 1 : 0));
  const Tensors results = apply_rows("norm_backward", inputs, {.body = body, .row_width = options.head_dim});
  return {results.begin(), results.end()};
}

}  // namespace

Tensor normalize(const Tensors& inputs, const NormOptions& options) {
  const auto body = [options, count = inputs.size()](RowBuilder& b) {
    const auto [centred, inverse] = statistics(b, b.input(0), options);
    const Expr scaled = count > 1 ? centred * inverse * b.input(1) : centred * inverse;
    b.store(count > 2 ? scaled + b.input(2) : scaled, b.dtype(0));
  };
  const auto backward = [options](const BackwardCall& call) { return normalize_backward(call, options); };
  return apply_rows("norm", inputs, {.body = body, .backward = backward, .row_width = options.head_dim})[0];
}

}  // namespace titan
