#pragma once

#include "torchtitan_cpp/graph/graph.h"

namespace titan {

// The cross-entropy of each row of `logits` against its label, summed over the rows, in float32. `token_ids`
// is one row that gives each column's token, or -1 for a column that only pads a shard.
Tensor cross_entropy(Tensor logits, Tensor labels, Tensor token_ids);

// The same, but a row with a negative label counts for nothing. It has no derivative.
Tensor masked_cross_entropy(Tensor logits, Tensor labels, Tensor token_ids);

}  // namespace titan
