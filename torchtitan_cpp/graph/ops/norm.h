#pragma once

#include "torchtitan_cpp/graph/graph.h"

namespace titan {

struct NormOptions {
  float epsilon = 1e-5F;
  bool centre = false;   // LayerNorm; otherwise RMSNorm
  int64_t head_dim = 0;  // above 0, each run of this many columns is a row of its own
};

// x, [weight, [bias]]: scales each row to a mean square of one, then by the weight, and adds the bias. Those
// two are one row each.
Tensor normalize(const Tensors& inputs, const NormOptions& options);

}  // namespace titan
