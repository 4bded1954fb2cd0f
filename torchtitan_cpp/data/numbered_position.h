// A place in a corpus as version 1 of the checkpoint format gives it: by the number of a file, in a list of
// which only digests are kept.
#pragma once

#include <string>
#include <vector>

#include "torchtitan_cpp/data/data_position.h"
#include "torchtitan_cpp/data/dataset.h"
#include "torchtitan_cpp/data/token_options.h"

namespace titan {

struct NumberedPosition {
  std::string name;
  double weight = 1;
  int64_t files = 0;
  std::string names_digest;  // of the files' names, without their folders

  // The next sample, or with shuffling the current window, begins `token` tokens into this file of the pass.
  int64_t epoch = 0;
  int64_t file = 0;
  int64_t token = 0;
  int64_t file_tokens = 0;  // 0 before the first sample
  int64_t file_bytes = 0;
  int64_t window_taken = 0;  // in tokens
  int64_t samples = 0;

  bool operator==(const NumberedPosition&) const = default;
};

// The same place by what was read, if one of `listings` starts with the files that it counts.
std::optional<CorpusPosition> upgrade_position(const NumberedPosition& saved, const Sampling& sampling,
                                               const std::vector<Dataset>& listings,
                                               const TokenOptions& options, const Tokenizer& tokenizer);

}  // namespace titan
