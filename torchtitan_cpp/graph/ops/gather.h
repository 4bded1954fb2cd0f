// Looking up rows by index. An index outside the table gives zeros.
#pragma once

#include "torchtitan_cpp/graph/graph.h"

namespace titan {

// table, ids -> rows. With a table sharded by rows the ids are relative to the shard, and the result is
// partial. With a replicated table, ranks may look up different ids.
class Embedding : public Op {
 public:
  Embedding() : Op("embedding") {}

  Resolution resolve(std::span<const Type> inputs) const override;
  Gradients backward(const BackwardCall& call) const override;
};

inline Tensor embedding(Tensor table, Tensor ids) { return apply_op<Embedding>({table, ids})[0]; }

// Some rows of a value, none of them twice, as two int32 kTable inputs.
struct RowSelection {
  std::string ids;     // for each row of the result, its row in the value
  std::string places;  // for each row of the value, its row in the result, or -1
  int64_t count = 0;   // of the result's rows
};

Tensor select_rows(Tensor x, const RowSelection& selection);

// The reverse, and so the derivative: puts selected rows back among `rows` rows of zeros.
inline Tensor unselect_rows(Tensor x, const RowSelection& selection, int64_t rows) {
  return select_rows(x, {selection.places, selection.ids, rows});
}

}  // namespace titan
