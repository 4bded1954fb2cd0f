#pragma once

#include "torchtitan_cpp/graph/graph.h"

namespace titan {

struct AttentionOptions {
  int64_t sequences = 1;
  int64_t head_dim = 0;
  int64_t max_documents = 0;  // in all sequences together; above 0, there is a fourth input
  int64_t window = 0;
};

// q, k, v, [first_keys] -> out, stats. AttentionSpec has the layouts and the mask.
class Attention : public Op {
 public:
  explicit Attention(const AttentionOptions& options, bool backward = false)
      : Op(backward ? "attention_backward" : "attention"), options_(options), backward_(backward) {}

  const AttentionOptions& options() const { return options_; }

  Resolution resolve(std::span<const Type> inputs) const override;
  Gradients backward(const BackwardCall& call) const override;

 private:
  AttentionOptions options_;
  bool backward_;
};

inline Tensor attention(const Tensors& inputs, const AttentionOptions& options) {
  return apply_op<Attention>(inputs, options)[0];
}

}  // namespace titan
