// One corpus as an endless sequence of samples. Every rank walks all of it, which takes only the files'
// lengths, and reads the samples that are its own.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>

#include "torchtitan_cpp/data/data_position.h"
#include "torchtitan_cpp/data/dataset.h"
#include "torchtitan_cpp/data/token_file.h"

namespace titan {

class TokenSupply;

struct SampleOrder {
  int64_t sample_tokens = 0;
  std::optional<int64_t> shuffle_seed;
  // Samples are shuffled within a window. It ends with the first file that makes it this long, or with its
  // pass, or at the greatest length. Changing these changes the order of every shuffled run.
  int64_t least_window_tokens = int64_t{1} << 23;
  int64_t most_window_tokens = int64_t{1} << 30;
};

// The file that a pass reads at this place.
const DataFile& file_at(const Dataset& dataset, std::optional<int64_t> shuffle_seed, int64_t epoch,
                        int64_t place);

class CorpusStream {
 public:
  // Opens no file before the first sample. The dataset and the supply must outlive the stream.
  CorpusStream(const Dataset& dataset, const SampleOrder& order, const CorpusPosition& start,
               TokenSupply& supply, std::stop_token stop);

  // Moves past one sample, and reads it unless `out` is empty.
  void next(std::span<int32_t> out);

  // Just after the last sample.
  CorpusPosition position() const;

  // The pass in which the last sample ended; with shuffling, in which its window began.
  int64_t epoch() const { return epoch_; }

  int64_t samples() const { return start_.samples + samples_; }

 private:
  // An open file. Offsets count the tokens since the first that was opened.
  struct Part {
    int64_t epoch;
    int64_t place;
    int64_t begin;
    std::shared_ptr<const TokenFile> tokens;

    int64_t end() const { return begin + tokens->size(); }
  };

  bool ends_epoch(const Part& part) const { return part.place + 1 == std::ssize(dataset_->files); }
  void open_part(int64_t epoch, int64_t place, int64_t begin);
  void open_next_part();
  void seek();
  // Opens files as far as needed.
  const Part& part_with(int64_t offset);
  int64_t samples_in_window();
  void end_window();
  void read(int64_t offset, std::span<int32_t> out);

  const Dataset* dataset_;
  SampleOrder order_;
  CorpusPosition start_;
  TokenSupply* supply_;
  std::stop_token stop_;

  std::deque<Part> parts_;  // from the first that reaches `window_`
  bool epoch_may_have_text_ = true;
  int64_t window_ = 0;          // its offset; without shuffling, a window is one sample
  int64_t window_samples_ = 0;  // 0 until it has been measured
  int64_t taken_ = 0;           // of those samples
  int64_t epoch_;
  int64_t samples_ = 0;
};

}  // namespace titan
