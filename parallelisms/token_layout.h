// Which of a microbatch's tokens a rank's units read.
#pragma once

#include <cstdint>
#include <span>

#include "parallelisms/context_parallel.h"

namespace titan {

class TokenLayout {
 public:
  // `pieces` is async TP's count, or 1.
  TokenLayout(const ContextLayout& context, int tp_degree, int tp_rank, int pieces);

  int64_t rows(const BatchInput& input) const;

  // Writes this rank's rows of an input.
  void fill(const BatchInput& input, const Batch& batch, std::span<int32_t> out) const;

 private:
  ContextLayout context_;
  int tp_degree_;
  int tp_rank_;
  int pieces_;
};

}  // namespace titan
