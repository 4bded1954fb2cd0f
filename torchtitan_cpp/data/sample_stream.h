// The job's one sequence of samples, which every rank walks and from which each keeps its share.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "torchtitan_cpp/data/data_position.h"
#include "torchtitan_cpp/data/piece_stream.h"

namespace titan {

struct SampleOrder {
  int64_t sample_tokens = 0;
  std::optional<int64_t> shuffle_seed;
  // Samples are shuffled within windows of at most this many tokens, or of one sample. A window also ends
  // with its epoch. Changing this changes the order of every shuffled run.
  int64_t window_tokens = int64_t{1} << 23;
};

class SampleStream {
 public:
  // Starts at sample `start.window_first_sample`. The tokenizer must outlive the stream.
  SampleStream(Dataset dataset, const Tokenizer& tokenizer, const SampleOrder& order, int threads,
               const DataPosition& start);

  // Valid until the next call.
  std::span<const int32_t> next();

  // Just after the last sample returned.
  const DataPosition& position() const { return position_; }

 private:
  // Makes `piece_` hold the next token.
  void reach_next_token();
  void append_sample();
  void fill_window();

  PieceStream pieces_;
  SampleOrder order_;
  DataPosition position_;
  TokenPiece piece_;
  int64_t taken_;  // of `piece_`
  std::vector<int32_t> window_;
  std::vector<int64_t> pending_;  // the window's samples that are yet to be returned, the next one last
};

}  // namespace titan
