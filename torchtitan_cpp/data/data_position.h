// Places in the data, as plain numbers that a checkpoint can store.
#pragma once

#include <cstdint>

namespace titan {

// A place in the endless stream of documents.
struct TextPosition {
  int64_t epoch = 0;   // passes over the data that are complete
  int64_t file = 0;    // in this epoch's order
  int64_t offset = 0;  // in bytes, after decompression
  int64_t line = 0;    // lines before `offset`

  bool operator==(const TextPosition&) const = default;
};

// The token that lies `skip` tokens after `text`.
struct TokenPosition {
  TextPosition text;
  int64_t skip = 0;

  bool operator==(const TokenPosition&) const = default;
};

// The same on every rank, and valid under any layout and batch size. It belongs to one dataset and tokenizer,
// and with training.shuffle to one seed and sequence length.
struct DataPosition {
  int64_t samples_consumed = 0;
  // Reading resumes at `window`, which is where sample `window_first_sample` begins, and passes over samples
  // up to `samples_consumed`. So a position with only the count set is valid too, but slow to reach.
  int64_t window_first_sample = 0;
  TokenPosition window;

  bool operator==(const DataPosition&) const = default;
};

}  // namespace titan
