#include "parallelisms/token_layout.h"

#include <vector>

#include "torchtitan_cpp/base/error.h"

namespace titan {

TokenLayout::TokenLayout(const Microbatch& microbatch, const ContextLayout& context, int tp_degree,
                         int tp_rank, int pieces)
    : microbatch_(microbatch), context_(context), tp_degree_(tp_degree), tp_rank_(tp_rank), pieces_(pieces) {}

int64_t TokenLayout::rows(const std::string& input) const {
  return context_.sequences() * context_.local_length() / (input == kLabels ? tp_degree_ : 1);
}

int64_t TokenLayout::sample_index(int64_t row) const {
  return row / context_.local_length() * (microbatch_.seq_len + 1) +
         context_.position(row % context_.local_length());
}

void TokenLayout::fill(const std::string& input, std::span<const int32_t> samples, DocumentMarks marks,
                       std::span<int32_t> out) const {
  if (input == kFirstKeys) {
    fill_first_keys(samples, marks, out);
  } else if (input == kTokens) {
    for (int64_t row = 0; row < std::ssize(out); ++row) out[row] = samples[sample_index(row)];
  } else {
    const int64_t run = std::ssize(out) / pieces_;
    for (int64_t row = 0; row < std::ssize(out); ++row) {
      out[row] = samples[sample_index((row / run * tp_degree_ + tp_rank_) * run + row % run) + 1];
    }
  }
}

void TokenLayout::fill_first_keys(std::span<const int32_t> samples, DocumentMarks marks,
                                  std::span<int32_t> out) const {
  const int64_t stride = microbatch_.seq_len + 1;
  std::vector<int32_t> first_keys(samples.size());
  for (int64_t start = 0; start < std::ssize(samples); start += stride) {
    int64_t documents = 1;
    for (int32_t position = 1; position < microbatch_.seq_len; ++position) {
      const bool begins = marks.begins_document(samples[start + position - 1], samples[start + position]);
      documents += begins ? 1 : 0;
      first_keys[start + position] = begins ? position : first_keys[start + position - 1];
    }
    check(documents <= microbatch_.max_documents,
          "the loader let {} documents pass training.max_documents_per_sequence", documents);
  }
  for (int64_t row = 0; row < std::ssize(out); ++row) out[row] = first_keys[sample_index(row)];
}

}  // namespace titan
