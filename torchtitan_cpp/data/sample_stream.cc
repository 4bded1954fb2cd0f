#include "torchtitan_cpp/data/sample_stream.h"

#include <algorithm>
#include <utility>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/data/shuffle.h"

namespace titan {

SampleStream::SampleStream(Dataset dataset, const Tokenizer& tokenizer, const SampleOrder& order, int threads,
                           const DataPosition& start)
    : pieces_(std::move(dataset), tokenizer, order.shuffle_seed, threads, start.window.text),
      order_(order),
      position_{start.window_first_sample, start.window_first_sample, start.window},
      taken_(start.window.skip) {}

void SampleStream::reach_next_token() {
  while (taken_ >= std::ssize(piece_.ids)) {
    std::optional<TokenPiece> piece = pieces_.next();
    if (!piece) piece = pieces_.next();
    if (!piece) refuse("the dataset no longer holds any document; have its files changed?");
    taken_ -= std::ssize(piece_.ids);
    piece_ = std::move(*piece);
  }
}

void SampleStream::append_sample() {
  for (int64_t missing = order_.sample_tokens; missing > 0;) {
    reach_next_token();
    const int64_t count = std::min(missing, std::ssize(piece_.ids) - taken_);
    window_.insert(window_.end(), piece_.ids.begin() + taken_, piece_.ids.begin() + taken_ + count);
    taken_ += count;
    missing -= count;
  }
}

void SampleStream::fill_window() {
  reach_next_token();
  position_.window_first_sample = position_.samples_consumed;
  position_.window = {piece_.position, taken_};
  window_.clear();
  append_sample();
  if (!order_.shuffle_seed) {
    pending_ = {0};
    return;
  }
  const int64_t epoch = position_.window.text.epoch;
  while (std::ssize(window_) + order_.sample_tokens <= order_.window_tokens) {
    reach_next_token();
    if (piece_.position.epoch != epoch) break;
    append_sample();
  }
  pending_ = permutation(std::ssize(window_) / order_.sample_tokens,
                         {*order_.shuffle_seed, epoch, position_.window_first_sample});
}

std::span<const int32_t> SampleStream::next() {
  if (pending_.empty()) fill_window();
  const int64_t sample = pending_.back();
  pending_.pop_back();
  ++position_.samples_consumed;
  if (!order_.shuffle_seed) {
    // With nothing to read again, the position can be the very next token, which suits any sequence length.
    position_.window_first_sample = position_.samples_consumed;
    position_.window = {piece_.position, taken_};
  }
  return std::span(window_).subspan(sample * order_.sample_tokens, order_.sample_tokens);
}

}  // namespace titan
