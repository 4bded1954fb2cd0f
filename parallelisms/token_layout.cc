#include "parallelisms/token_layout.h"

namespace titan {

TokenLayout::TokenLayout(const ContextLayout& context, int tp_degree, int tp_rank, int pieces)
    : context_(context), tp_degree_(tp_degree), tp_rank_(tp_rank), pieces_(pieces) {}

int64_t TokenLayout::rows(const BatchInput& input) const {
  return context_.sequences() * context_.local_length() /
         (input.placement == Placement::kShardRows ? tp_degree_ : 1);
}

void TokenLayout::fill(const BatchInput& input, const Batch& batch, std::span<int32_t> out) const {
  const std::vector<int32_t>& values = batch.*input.values;
  const int64_t length = context_.local_length();
  const int64_t run = std::ssize(out) / pieces_;  // of a tensor-parallel rank's rows in each piece
  for (int64_t own = 0; own < std::ssize(out); ++own) {
    const int64_t row = input.placement == Placement::kShardRows
                            ? (own / run * tp_degree_ + tp_rank_) * run + own % run
                            : own;
    out[own] = values[row / length * length * context_.degree() + context_.position(row % length)];
  }
}

}  // namespace titan
