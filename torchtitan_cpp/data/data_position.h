// How far the data has been read, as a checkpoint stores it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace titan {

struct CorpusPosition {
  // The next sample, or with shuffling the current window, begins `token` tokens into this file.
  int64_t epoch = 0;  // passes over the corpus that are complete
  int64_t file = 0;   // in this epoch's order
  int64_t token = 0;
  // The file's length, by which to notice that it or the tokenizer has changed.
  int64_t file_tokens = 0;
  int64_t file_bytes = 0;
  int64_t window_taken = 0;  // tokens, in whole samples; 0 without shuffling
  int64_t samples = 0;       // drawn from this corpus since the mixture's weights were set

  bool operator==(const CorpusPosition&) const = default;
};

// The same on every rank, and valid under any layout and batch size.
struct DataPosition {
  int64_t samples_consumed = 0;
  int64_t samples_to_skip = 0;          // before the next step; they then count as consumed
  std::vector<CorpusPosition> corpora;  // empty at the very beginning

  bool operator==(const DataPosition&) const = default;
};

struct CorpusSource {
  std::string name;
  double weight = 1;
  int64_t files = 0;
  std::string names_digest;  // of the files' names, without their folders
  std::string sizes_digest;

  bool operator==(const CorpusSource&) const = default;
};

// What gives a DataPosition its meaning.
struct DataSource {
  std::vector<CorpusSource> corpora;
  int64_t seq_len = 0;
  int64_t global_batch = 0;
  std::optional<int64_t> shuffle_seed;

  bool operator==(const DataSource&) const = default;
};

}  // namespace titan
