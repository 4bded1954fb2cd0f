#include "torchtitan_cpp/graph/ops/matmul.h"

#include <array>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/graph/ops/row_op.h"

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

Gradients linear_gradients(const BackwardCall& call) {
  const auto product = [&](LinearProduct which, const char* name) {
    const MatmulOptions options = options_of(which, call.inputs[0].shape().dtype, call.inputs.size() > 2);
    return apply_op<Matmul>(backward_inputs(call, which), options, name)[0];
  };
  // The input gradient comes first, so that its collective can travel during the other product.
  const Tensor input_gradient = product(LinearProduct::kInputGradient, "linear_input_gradient");
  return {input_gradient, product(LinearProduct::kWeightGradient, "linear_weight_gradient")};
}

class Float32Linear : public Matmul {
 public:
  Float32Linear() : Matmul(options_of(LinearProduct::kOutput, DType::kFloat32), "float32_linear") {}

  Gradients backward(const BackwardCall& call) const override {
    const DType dtype = call.inputs[0].shape().dtype;
    if (dtype == DType::kFloat32) return linear_gradients(call);
    const Tensors narrow =
        apply_rows("cast", {call.gradient()}, {[dtype](RowBuilder& b) { b.store(b.input(0), dtype); }});
    return linear_gradients({call.inputs, call.outputs, {narrow[0]}});
  }
};

}  // namespace

MatmulOptions options_of(LinearProduct product, DType activations, bool is_grouped) {
  constexpr std::array kStackings = {Stacking::kColumns, Stacking::kDepth, Stacking::kOutputs};
  MatmulOptions options{.transpose_b = product == LinearProduct::kOutput, .out_dtype = activations};
  if (product == LinearProduct::kWeightGradient) options = {.transpose_a = true};
  if (is_grouped) options.stacking = kStackings.at(static_cast<size_t>(product));
  return options;
}

Tensors backward_inputs(const BackwardCall& call, LinearProduct product) {
  Tensors inputs = call.inputs;
  inputs[1] = call.inputs[product == LinearProduct::kInputGradient ? 1 : 0];
  inputs[0] = call.gradient();
  return inputs;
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
  const Type offsets = options_.stacking ? inputs[inputs.size() - (options_.has_addend ? 2 : 1)] : Type{};
  const int64_t groups = offsets.shape.rows - 1;
  const auto stacked = [&](Stacking which) { return options_.stacking == which ? groups : 1; };
  check(a.shape.cols * stacked(Stacking::kDepth) == b.shape.rows &&
            b.shape.cols % stacked(Stacking::kColumns) == 0,
        "cannot multiply {} by {}", describe(a), describe(b));
  const MatmulSpec spec{.m = a.shape.rows,
                        .n = b.shape.cols / stacked(Stacking::kColumns),
                        .k = a.shape.cols,
                        .a_dtype = a.shape.dtype,
                        .b_dtype = b.shape.dtype,
                        .out_dtype = options_.out_dtype,
                        .transpose_a = options_.transpose_a,
                        .transpose_b = options_.transpose_b,
                        .scaling = options_.scaling,
                        .fast_accumulation = options_.fast_accumulation,
                        .has_addend = options_.has_addend};
  const Type product{{spec.m * stacked(Stacking::kOutputs), spec.n, spec.out_dtype}, product_placement(a, b)};
  check(!spec.has_addend || inputs.back() == product, "cannot add {} to {}", describe(inputs.back()),
        describe(product));
  if (!options_.stacking) return {{product}, KernelSpec(spec)};
  return {{product}, KernelSpec(GroupedMatmulSpec{spec, groups, *options_.stacking, offsets.groups})};
}

Gradients Linear::backward(const BackwardCall& call) const { return linear_gradients(call); }

Tensor linear(Tensor x, Tensor weight) { return apply_op<Linear>({x, weight}, x.shape().dtype)[0]; }

Tensor grouped_linear(Tensor x, Tensor weight, Tensor offsets) {
  return apply_op<Linear>({x, weight, offsets}, x.shape().dtype, true)[0];
}

Tensor float32_linear(Tensor x, Tensor weight) { return apply_op<Float32Linear>({x, weight})[0]; }

}  // namespace titan
