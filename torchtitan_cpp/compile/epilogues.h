// Passes that give a matmul the work of the kernel after it. They run on a differentiated graph whose float8
// linears are lowered.
#pragma once

#include "torchtitan_cpp/graph/graph.h"

namespace titan {

// Where only an addition reads a product, the matmul adds the other term itself. The sum is then rounded once
// instead of twice, so this runs before recomputation, whose copies must match.
void fold_adds_into_matmuls(Graph& graph);

// Makes each matmul of narrow operands that gives a parameter's gradient store it in `dtype`. Such a gradient
// cannot be accumulated.
void narrow_weight_gradients(Graph& graph, DType dtype);

}  // namespace titan
