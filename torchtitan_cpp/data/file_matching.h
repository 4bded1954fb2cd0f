// Which of a corpus's files are those that a checkpoint says were read.
#pragma once

#include <optional>
#include <vector>

#include "torchtitan_cpp/data/data_position.h"
#include "torchtitan_cpp/data/token_supply.h"

namespace titan {

struct FileMatch {
  enum Kind : uint8_t {
    kSame,         // what was read of it is unchanged, though it may have moved, grown or been converted
    kRetokenized,  // its bytes are the same, but give other tokens
    kEdited,       // only its path is the same
  };
  int64_t file = 0;  // in the corpus
  Kind kind = kSame;
  int64_t tokens = 0;  // that it gives now
};

// For each saved file that is begun, its match, if it has one. A file that is finished and has the same bytes
// is not tokenized.
std::vector<std::optional<FileMatch>> match_files(const CorpusPosition& saved, const Dataset& corpus,
                                                  TokenSupply& supply);

}  // namespace titan
