#pragma once

#include "torchtitan_cpp/graph/graph.h"

namespace titan {

struct MatmulOptions {
  bool transpose_a = false;
  bool transpose_b = false;
  DType out_dtype = DType::kFloat32;
  MatmulScaling scaling = MatmulScaling::kNone;  // if scaled, two more inputs, as in MatmulSpec
  bool fast_accumulation = false;
  bool has_addend = false;           // a last input, placed like the product
  std::optional<Stacking> stacking;  // if it is grouped; it then takes offsets, as in GroupedMatmulSpec
};

// The three products of a linear layer, y = x w^T.
enum class LinearProduct : uint8_t {
  kOutput,          // x, w
  kInputGradient,   // dy, w
  kWeightGradient,  // dy, x; always float32
};

MatmulOptions options_of(LinearProduct product, DType activations, bool is_grouped = false);

class Matmul : public Op {
 public:
  explicit Matmul(const MatmulOptions& options, std::string name = "matmul")
      : Op(std::move(name)), options_(options) {}

  const MatmulOptions& options() const { return options_; }

  Placement required_placement(std::span<const Type> inputs, size_t input) const override;
  Resolution resolve(std::span<const Type> inputs) const override;

 private:
  MatmulOptions options_;
};

// x, weight and, if it is grouped, the offsets of the groups' rows. The weight then has the groups' matrices
// one below the other.
class Linear : public Matmul {
 public:
  explicit Linear(DType dtype, bool is_grouped = false)
      : Matmul(options_of(LinearProduct::kOutput, dtype, is_grouped), "linear") {}

  Gradients backward(const BackwardCall& call) const override;
};

// x weight^T
Tensor linear(Tensor x, Tensor weight);
Tensor grouped_linear(Tensor x, Tensor weight, Tensor offsets);

// The same with a float32 result. Float8 and LoRA leave it alone.
Tensor float32_linear(Tensor x, Tensor weight);

// The inputs of a backward product of a linear layer: the result's gradient, the other factor, and any
// offsets.
Tensors backward_inputs(const BackwardCall& call, LinearProduct product);

}  // namespace titan
