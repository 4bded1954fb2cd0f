// A linear layer whose three products take float8 operands.
#pragma once

#include "float8/recipe.h"
#include "torchtitan_cpp/graph/ops/matmul.h"

namespace titan {

// One of the products. Until it is lowered it has the types and placements of the plain one, so sharding and
// differentiation need not know of float8.
class Float8Linear : public Matmul {
 public:
  Float8Linear(LinearProduct product, DType dtype, bool is_grouped = false);

  LinearProduct product() const { return product_; }

  Resolution resolve(std::span<const Type> inputs) const override;
  Gradients backward(const BackwardCall& call) const override;

 private:
  LinearProduct product_;
};

struct Float8Lowering {
  Float8Recipe recipe;
  bool weights_arrive_in_float8 = false;  // with their inverse scales as kScale inputs; tensorwise only
  bool first_step = false;  // delayed scaling has no history yet, so each tensor uses its own amax
  bool any_layout = false;  // the device multiplies tensorwise operands as they lie, with no transposed copy
};

// Replaces each product by amaxes, scales, casts and a scaled matmul. Runs after differentiation.
Graph lower_float8_linears(const Graph& graph, const Float8Lowering& lowering);

// Makes the transposes of weights that arrive in float8 inputs of a lowered graph, so that they can be kept.
void take_transposed_weights(Graph& graph);

// Removes from a lowered graph the amaxes that only delayed scaling's history would have read.
void drop_float8_observations(Graph& graph);

}  // namespace titan
