// Runs of rows, without copies. For passes that follow differentiation: these have no derivative.
#pragma once

#include "torchtitan_cpp/graph/graph.h"

namespace titan {

// The `index`-th of `count` equal runs of rows.
Tensor row_piece(Tensor x, int index, int count);

// Each piece must be computed by a kernel or a collective, and join no other concatenation.
Tensor concat_rows(const Tensors& pieces);

}  // namespace titan
