// One pass over a corpus: its order, and how a place in it is recorded.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "torchtitan_cpp/data/data_position.h"
#include "torchtitan_cpp/data/dataset.h"
#include "torchtitan_cpp/data/shuffle.h"
#include "torchtitan_cpp/data/token_file.h"

namespace titan {

// The numbers of the files, in the order of a whole pass.
std::vector<int64_t> file_order(const Dataset& dataset, std::optional<int64_t> shuffle_seed, int64_t epoch);

inline Permutation window_order(const ShuffleWindow& window) {
  return {window.samples, {window.seed, window.epoch, window.place, window.token}};
}

// Tells whether a file still begins with the same `count` tokens, by a few runs of them. The last few are
// left out, since text that is appended to a document changes them. Empty if they cannot be read.
std::string digest_of_tokens(const TokenFile& tokens, int64_t count);

struct CorpusPass {
  // What is left of the pass of `from`: the open stretches, the rest of files that are begun, then the other
  // files.
  CorpusPass(const Dataset& dataset, std::optional<int64_t> shuffle_seed, CorpusPosition from);

  CorpusPosition start;
  std::vector<Stretch> order;
  // For each stretch, its file as it is once the stretch is read. The reading thread sets one before any mark
  // refers to it, so marks can be used on other threads.
  std::vector<FileProgress> after;
  FileProgress in_head;  // the first file, while only its FileHead is open
};

// A place in a pass, which is cheap enough to take at each step.
struct CorpusMark {
  std::shared_ptr<const CorpusPass> pass;
  bool has_begun = false;  // else it is the start of `pass`
  // The open window runs from `token` in the file of stretch `first` up to `end` in that of stretch `last`.
  int64_t first = 0;
  int64_t token = 0;
  int64_t last = 0;
  int64_t end = 0;
  std::shared_ptr<const TokenFile> last_tokens;  // null for a hole
  ShuffleWindow window;
  int64_t samples = 0;
  bool is_in_head = false;
};

CorpusPosition position_at(const CorpusMark& mark, const Dataset& dataset);

}  // namespace titan
