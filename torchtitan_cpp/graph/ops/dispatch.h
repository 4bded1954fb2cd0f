// Moving tokens to the groups that they are routed to, and their results back. A group is an expert, or the
// rank that holds several. The rows in between belong to this rank alone, so they count as replicated.
#pragma once

#include "torchtitan_cpp/graph/graph.h"

namespace titan {

struct AssignOptions {
  int64_t per_token = 1;  // the most gates of a token that are not 0
  // The rest is as in AssignSpec. With 0 rows, there is just room for every token's groups.
  int64_t width = 1;
  int64_t rows = 0;
  GroupSizes sizes;
  bool has_segments = false;
};

// gates -> the outputs of AssignSpec
class Assign : public Op {
 public:
  explicit Assign(const AssignOptions& options) : Op("assign"), options_(options) {}

  const AssignOptions& options() const { return options_; }
  Resolution resolve(std::span<const Type> inputs) const override;

 private:
  AssignOptions options_;
};

struct Assignment {
  Tensor offsets;
  Tensor tokens;
  Tensor pairs;
  Tensor places;
  Tensor left_out;
};

Assignment assign(Tensor gates, const AssignOptions& options);

// rows, places -> a row per token. Without a placement, it lies as the places do.
class Collect : public Op {
 public:
  explicit Collect(std::optional<Placement> placement = {}) : Op("collect"), placement_(placement) {}

  Resolution resolve(std::span<const Type> inputs) const override;
  Gradients backward(const BackwardCall& call) const override;

 private:
  std::optional<Placement> placement_;
};

// Each row's token, and for each token the sum of its rows. Each is the other's derivative.
Tensor dispatch(Tensor x, const Assignment& assignment);
Tensor collect(Tensor rows, const Assignment& assignment);

// For each row, its token's gates of its group.
Tensor pick_gates(Tensor gates, const Assignment& assignment);

}  // namespace titan
