// How far the data has been read, as a checkpoint stores it. It says what was read of each file, so it keeps
// its meaning when files come and go (docs/data.md).
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace titan {

struct FileProgress {
  static constexpr int64_t kUncounted = INT64_MAX;  // as `tokens`: the file was still being tokenized

  std::string path;
  int64_t bytes = 0;
  // Once this pass has begun the file: so many of its first tokens are used, or lie in the open window.
  std::optional<int64_t> read;
  int64_t tokens = 0;
  std::string digest;        // sampled_digest()
  std::string token_digest;  // digest_of_tokens(), up to `read`
  bool is_absent = false;    // it has left the corpus, and is remembered in case it comes back

  bool operator==(const FileProgress&) const = default;
};

// Tokens `first` up to `end` of a file.
struct Stretch {
  static constexpr int64_t kHole =
      -1;  // as the file: it has gone, and the samples that touch it are passed over
  static constexpr int64_t kToTheEnd = -1;

  int64_t file = kHole;
  int64_t first = 0;
  int64_t end = kToTheEnd;

  bool operator==(const Stretch&) const = default;
};

// Samples that are read in a shuffled order. All is 0 between two windows.
struct ShuffleWindow {
  int64_t samples = 0;
  int64_t taken = 0;
  int64_t sample_tokens = 0;
  // The key of the order: the seed, and where the window began.
  int64_t seed = 0;
  int64_t epoch = 0;
  int64_t place = 0;
  int64_t token = 0;

  bool operator==(const ShuffleWindow&) const = default;
};

struct CorpusPosition {
  std::string name;
  double weight = 1;    // 0 once the corpus has left the job
  int64_t samples = 0;  // drawn since the mixture's weights were set
  int64_t epoch = 0;    // passes that are complete
  int64_t place = 0;    // how many stretches this pass has read before the open ones; it keys the shuffle
  std::vector<FileProgress> files;  // the corpus's, then the absent ones; empty before the first sample
  // What the window covers of this pass. Between windows, an empty stretch at which reading goes on.
  std::vector<Stretch> open;
  ShuffleWindow window;

  bool operator==(const CorpusPosition&) const = default;
};

// Valid under any layout and batch size.
struct DataPosition {
  int64_t samples_consumed = 0;
  int64_t samples_to_skip = 0;          // before the next step; they then count as consumed
  std::vector<CorpusPosition> corpora;  // the job's, then those that have left; empty at the very beginning

  bool operator==(const DataPosition&) const = default;
};

// How the samples were cut and drawn.
struct Sampling {
  int64_t seq_len = 0;
  int64_t global_batch = 0;
  std::optional<int64_t> shuffle_seed;

  bool operator==(const Sampling&) const = default;
};

}  // namespace titan
