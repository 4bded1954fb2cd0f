#pragma once

#include "torchtitan_cpp/graph/graph.h"

namespace titan {

struct MatmulOptions {
  bool transpose_a = false;
  bool transpose_b = false;
  DType out_dtype = DType::kFloat32;
  MatmulScaling scaling = MatmulScaling::kNone;  // if scaled, two more inputs, as in MatmulSpec
  bool fast_accumulation = false;
  bool has_addend = false;  // a last input, placed like the product
};

// The three products of a linear layer, y = x w^T.
enum class LinearProduct : uint8_t {
  kOutput,          // x, w
  kInputGradient,   // dy, w
  kWeightGradient,  // dy, x; always float32
};

MatmulOptions options_of(LinearProduct product, DType activations);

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

class Linear : public Matmul {
 public:
  explicit Linear(DType dtype) : Matmul(options_of(LinearProduct::kOutput, dtype), "linear") {}

  Gradients backward(const BackwardCall& call) const override;
};

// x weight^T
Tensor linear(Tensor x, Tensor weight);

}  // namespace titan
