#pragma once

#include "torchtitan_cpp/graph/graph.h"

namespace titan {

// The cross-entropy of each row of `logits` against its label, in float32. A row with a negative label counts
// for nothing.
class CrossEntropy {
 public:
  // `token_ids` is one row that gives each column's token, or -1 for a column that only pads a shard.
  CrossEntropy(Tensor logits, Tensor labels, Tensor token_ids);

  Tensor sum() const;

  // For each of `group_ids`, which is one row, the sum over the rows whose entry in `groups` it is. This has
  // no derivative.
  Tensor sums_by_group(Tensor groups, Tensor group_ids) const;

 private:
  Tensors terms_;
};

}  // namespace titan
