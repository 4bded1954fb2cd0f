#pragma once

#include <optional>

#include "torchtitan_cpp/graph/graph.h"

namespace titan {

struct NormOptions {
  float epsilon = 1e-5F;
  bool centre = false;  // LayerNorm; otherwise RMSNorm
};

// Scales each row to a mean square of one, then by `weight`, which is one row.
Tensor normalize(Tensor x, std::optional<Tensor> weight, const NormOptions& options);

}  // namespace titan
