// One corpus as an endless sequence of samples. Every rank walks all of it, which takes only the files'
// lengths, and reads the samples that are its own.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>

#include "torchtitan_cpp/data/corpus_pass.h"

namespace titan {

class FileHead;
class TokenSupply;

struct SampleOrder {
  int64_t sample_tokens = 0;
  std::optional<int64_t> shuffle_seed;
  // Samples are shuffled within a window. It ends with the first file that makes it this long, or with its
  // pass, or at the greatest length. Changing these changes the order of every shuffled run.
  int64_t least_window_tokens = int64_t{1} << 23;
  int64_t most_window_tokens = int64_t{1} << 30;
};

class CorpusStream {
 public:
  // Opens no file before the first sample. `start` lists the dataset's files, or none. Without
  // `takes_digests`, positions cannot follow changes of the data. The dataset and the supply must outlive the
  // stream.
  CorpusStream(const Dataset& dataset, const SampleOrder& order, const CorpusPosition& start,
               TokenSupply& supply, std::stop_token stop, bool takes_digests = true);

  // Before the first sample: lets a new run without shuffling begin before a large first file is tokenized.
  // The samples are the same.
  void start_early();

  // Moves past one sample, and reads it unless `out` is empty.
  SampleCounts next(std::span<int32_t> out);

  // Opens the first file, and measures a window of which `start` gives only what is taken.
  void seek();

  // Just after the last sample.
  CorpusMark mark() const;

  // The pass in which the last sample ended; with shuffling, in which its window began.
  int64_t epoch() const { return epoch_; }

  int64_t samples() const { return samples_; }

 private:
  // An open stretch. Offsets count the tokens since the start of the first that was opened.
  struct Part {
    std::shared_ptr<CorpusPass> pass;
    int64_t index;  // in the pass's order
    int64_t begin;
    int64_t size;
    std::shared_ptr<const TokenFile> tokens;  // null for a hole

    int64_t end() const { return begin + size; }
    int64_t epoch() const { return pass->start.epoch; }
    bool ends_epoch() const { return index + 1 == std::ssize(pass->order); }
    int64_t token_at(int64_t offset) const { return pass->order[index].first + offset - begin; }
  };

  bool take_from_head(std::span<int32_t> out);
  void expect_files_after(const CorpusPass& pass, int64_t index);
  void open_part(const std::shared_ptr<CorpusPass>& pass, int64_t index, int64_t begin);
  void open_next_part();
  // Opens files as far as needed.
  const Part& part_with(int64_t offset, bool stays_in_pass = false);
  int64_t samples_in_window();
  void open_window();
  void end_window();
  int64_t offset_of_next_sample() const;
  bool touches_hole(int64_t offset);
  void read(int64_t offset, std::span<int32_t> out);

  const Dataset* dataset_;
  SampleOrder order_;
  std::shared_ptr<CorpusPass> first_pass_;
  TokenSupply* supply_;
  std::stop_token stop_;
  bool takes_digests_;
  std::vector<std::string> digests_;  // by file, once it has been opened

  std::shared_ptr<FileHead> head_;  // until the first part is opened
  std::deque<Part> parts_;          // from the first that reaches `window_begin_`
  bool epoch_may_have_text_;
  bool has_holes_;
  int64_t window_begin_ = 0;
  ShuffleWindow window_;  // without shuffling, one sample
  int64_t epoch_;
  int64_t samples_;
};

}  // namespace titan
