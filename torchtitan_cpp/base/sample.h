// A sample is one sequence as the data gives it: seq_len + 1 tokens, of which all but the last are the
// inputs, and all but the first the labels. A token is an id, with flags in the bits that no vocabulary
// reaches.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

namespace titan {

// A token that only fills a place. It has no embedding, no position and no loss.
inline constexpr int32_t kPadding = -1;

inline constexpr int32_t kUncounted = 1 << 24;       // predicting it adds nothing to the loss
inline constexpr int32_t kBeginsDocument = 1 << 25;  // attention and positions start again here

constexpr int32_t id_of(int32_t token) { return token == kPadding ? kPadding : token % kUncounted; }
constexpr bool is_counted(int32_t token) { return token != kPadding && (token & kUncounted) == 0; }
constexpr bool begins_document(int32_t token) { return token != kPadding && (token & kBeginsDocument) != 0; }

// Of samples that lie back to back.
inline int64_t count_labels(std::span<const int32_t> samples, int64_t seq_len) {
  int64_t count = 0;
  for (; !samples.empty(); samples = samples.subspan(seq_len + 1))
    count += std::ranges::count_if(samples.subspan(1, seq_len), is_counted);
  return count;
}

}  // namespace titan
