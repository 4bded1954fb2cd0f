// Collectives, as changes of placement. Their derivatives are the opposite changes.
#pragma once

#include "torchtitan_cpp/graph/graph.h"

namespace titan {

// A table: 1 on the first tensor-parallel rank, 0 on the others.
inline constexpr const char* kFirstTensorRank = "first_tensor_rank";

// The same value in another placement; `x` itself if it is there already.
Tensor redistribute(Tensor x, Placement to);

// Where the complete gradient of a value lies.
Placement gradient_placement(Placement value);

// One tensor-parallel collective: shards of rows to a replica, partial to a replica, or partial to shards of
// rows.
class Redistribute : public Op {
 public:
  Redistribute(Placement from, Placement to, int degree);

  bool gathers() const { return from_ == Placement::kShardRows; }
  bool scatters() const { return to_ == Placement::kShardRows; }

  Placement required_placement(std::span<const Type> inputs, size_t input) const override;
  Resolution resolve(std::span<const Type> inputs) const override;
  Gradients backward(const BackwardCall& call) const override;
  bool places_own_gradient() const override { return true; }

 private:
  Placement from_;
  Placement to_;
  int degree_;
};

// On a mesh axis whose ranks hold different tokens: every rank's rows in rank order; this rank's share of the
// rows of their sum; and from each rank, the share of its rows that is meant for this one.
Tensor all_gather_rows(Tensor x, Channel channel, int ranks);
Tensor reduce_scatter_rows(Tensor x, Channel channel, int ranks);
Tensor all_to_all_rows(Tensor x, Channel channel, int ranks);

// Likewise, of a value that needs no gradient.
Tensor all_reduce(Tensor x, Channel channel, Reduction reduction);

}  // namespace titan
