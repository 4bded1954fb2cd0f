// Looking up rows by index. An index outside the table gives zeros.
#pragma once

#include "torchtitan_cpp/graph/graph.h"

namespace titan {

// table, ids -> rows. With a table sharded by rows the ids are relative to the shard, and the result is
// partial.
class Embedding : public Op {
 public:
  Embedding() : Op("embedding") {}

  Resolution resolve(std::span<const Type> inputs) const override;
  Gradients backward(const BackwardCall& call) const override;
};

inline Tensor embedding(Tensor table, Tensor ids) { return apply_op<Embedding>({table, ids})[0]; }

// Rows `ids` of `x`, none of them twice. `inverse` gives each row of `x` its place in the result, or -1.
Tensor select_rows(Tensor x, Tensor ids, Tensor inverse);

}  // namespace titan
