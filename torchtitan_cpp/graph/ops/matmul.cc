#include "torchtitan_cpp/graph/ops/matmul.h"

#include "torchtitan_cpp/base/error.h"

namespace titan {
namespace {

// The operand as it is multiplied.
Type oriented(const Type& stored, bool transpose) {
  if (!transpose) return stored;
  return {{stored.shape.cols, stored.shape.rows, stored.shape.dtype}, transposed(stored.placement)};
}

Placement product_placement(const Type& a, const Type& b) {
  using enum Placement;
  if (a.placement == kShardCols && b.placement == kShardRows) return kPartialSum;
  if (a.placement == kShardRows && b.placement == kReplicate) return kShardRows;
  if (a.placement == kReplicate && (b.placement == kShardCols || b.placement == kReplicate))
    return b.placement;
  fail("cannot multiply {} by {}", describe(a), describe(b));
}

}  // namespace

MatmulOptions options_of(LinearProduct product, DType activations) {
  if (product == LinearProduct::kWeightGradient) return {.transpose_a = true};
  return {.transpose_b = product == LinearProduct::kOutput, .out_dtype = activations};
}

Placement Matmul::required_placement(std::span<const Type> inputs, size_t input) const {
  if (options_.has_addend && input + 1 == inputs.size()) return inputs[input].placement;
  // A rank that holds some columns of the product needs all of `a`.
  if (input == 0 && oriented(inputs[1], options_.transpose_b).placement == Placement::kShardCols) {
    return Placement::kReplicate;
  }
  return Op::required_placement(inputs, input);
}

Resolution Matmul::resolve(std::span<const Type> inputs) const {
  const Type a = oriented(inputs[0], options_.transpose_a);
  const Type b = oriented(inputs[1], options_.transpose_b);
  check(a.shape.cols == b.shape.rows, "cannot multiply {} by {}", describe(a), describe(b));
  const MatmulSpec spec{.m = a.shape.rows,
                        .n = b.shape.cols,
                        .k = a.shape.cols,
                        .a_dtype = a.shape.dtype,
                        .b_dtype = b.shape.dtype,
                        .out_dtype = options_.out_dtype,
                        .transpose_a = options_.transpose_a,
                        .transpose_b = options_.transpose_b,
                        .scaling = options_.scaling,
                        .fast_accumulation = options_.fast_accumulation,
                        .has_addend = options_.has_addend};
  const Type product{{spec.m, spec.n, spec.out_dtype}, product_placement(a, b)};
  check(!spec.has_addend || inputs.back() == product, "cannot add {} to {}", describe(inputs.back()),
        describe(product));
  return {{product}, KernelSpec(spec)};
}

Gradients Linear::backward(const BackwardCall& call) const {
  const auto product = [&](LinearProduct which, Tensor other, const char* name) {
    return apply_op<Matmul>({call.gradient(), other}, options_of(which, options().out_dtype), name)[0];
  };
  // The input gradient comes first, so that its collective can travel during the other product.
  const Tensor input_gradient =
      product(LinearProduct::kInputGradient, call.inputs[1], "linear_input_gradient");
  return {input_gradient, product(LinearProduct::kWeightGradient, call.inputs[0], "linear_weight_gradient")};
}

Tensor linear(Tensor x, Tensor weight) { return apply_op<Linear>({x, weight}, x.shape().dtype)[0]; }

}  // namespace titan
