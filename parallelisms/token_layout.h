// Which of a microbatch's tokens a rank's units read.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "parallelisms/context_parallel.h"
#include "torchtitan_cpp/base/document_marks.h"

namespace titan {

class TokenLayout {
 public:
  // `pieces` is async TP's count, or 1.
  TokenLayout(const Microbatch& microbatch, const ContextLayout& context, int tp_degree, int tp_rank,
              int pieces);

  // The rows of a kBatch input.
  int64_t rows(const std::string& input) const;

  // Writes that input. `samples` holds the microbatch's sequences, of seq_len + 1 tokens each. More
  // documents than the microbatch allows are an error.
  void fill(const std::string& input, std::span<const int32_t> samples, DocumentMarks marks,
            std::span<int32_t> out) const;

 private:
  int64_t sample_index(int64_t row) const;
  void fill_first_keys(std::span<const int32_t> samples, DocumentMarks marks, std::span<int32_t> out) const;

  Microbatch microbatch_;
  ContextLayout context_;
  int tp_degree_;
  int tp_rank_;
  int pieces_;
};

}  // namespace titan
