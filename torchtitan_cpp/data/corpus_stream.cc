#include "torchtitan_cpp/data/corpus_stream.h"

#include <algorithm>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/data/shuffle.h"
#include "torchtitan_cpp/data/token_supply.h"

namespace titan {

const DataFile& file_at(const Dataset& dataset, std::optional<int64_t> shuffle_seed, int64_t epoch,
                        int64_t place) {
  if (!shuffle_seed) return dataset.files.at(place);
  return dataset.files.at(Permutation(std::ssize(dataset.files), {*shuffle_seed, epoch})[place]);
}

CorpusStream::CorpusStream(const Dataset& dataset, const SampleOrder& order, const CorpusPosition& start,
                           TokenSupply& supply, std::stop_token stop)
    : dataset_(&dataset),
      order_(order),
      start_(start),
      supply_(&supply),
      stop_(std::move(stop)),
      epoch_(start.epoch) {
  if (start.file < 0 || start.file >= std::ssize(dataset.files)) {
    refuse("reading should resume in file {}, but {} has only {}; has it changed?", start.file + 1,
           dataset.name, dataset.files.size());
  }
  supply.expect(dataset, file_at(dataset, order.shuffle_seed, start.epoch, start.file));
}

void CorpusStream::open_part(int64_t epoch, int64_t place, int64_t begin) {
  const int64_t files = std::ssize(dataset_->files);
  for (int64_t next = place + 1; next <= place + supply_->files_ahead(*dataset_); ++next) {
    supply_->expect(*dataset_, file_at(*dataset_, order_.shuffle_seed, epoch + next / files, next % files));
  }
  const DataFile& file = file_at(*dataset_, order_.shuffle_seed, epoch, place);
  parts_.push_back({epoch, place, begin, supply_->open(*dataset_, file, stop_)});
  epoch_may_have_text_ = (place > 0 && epoch_may_have_text_) || parts_.back().tokens->has_text();
  if (ends_epoch(parts_.back()) && !epoch_may_have_text_) {
    refuse("{} is empty: it holds no text", dataset_->name);
  }
}

void CorpusStream::open_next_part() {
  const Part& last = parts_.back();
  if (ends_epoch(last)) {
    open_part(last.epoch + 1, 0, last.end());
  } else {
    open_part(last.epoch, last.place + 1, last.end());
  }
}

void CorpusStream::seek() {
  open_part(start_.epoch, start_.file, 0);
  const int64_t tokens = parts_.front().end();
  window_ = start_.token;
  if (start_.file_tokens > 0 && start_.file_tokens != tokens) {
    log_warning("{} now gives {} tokens, not {}, so reading goes on from the same fraction of it",
                file_at(*dataset_, order_.shuffle_seed, start_.epoch, start_.file).path, format_count(tokens),
                format_count(start_.file_tokens));
    window_ = static_cast<int64_t>(static_cast<double>(window_) / static_cast<double>(start_.file_tokens) *
                                   static_cast<double>(tokens));
  }
  if (window_ < 0 || window_ > tokens || start_.window_taken < 0) {
    refuse("reading should resume at token {} of a file of {} that has {}", window_, dataset_->name, tokens);
  }
  taken_ = ceil_div(start_.window_taken, order_.sample_tokens);
}

const CorpusStream::Part& CorpusStream::part_with(int64_t offset) {
  while (parts_.back().end() <= offset) open_next_part();
  return *std::ranges::upper_bound(parts_, offset, {}, &Part::end);
}

// A window stops short of the sample that reaches into the next file, which may not be ready. The sample that
// reaches into the next pass belongs to this one.
int64_t CorpusStream::samples_in_window() {
  if (!order_.shuffle_seed) return 1;
  epoch_ = part_with(window_).epoch;
  const auto closes = [&](const Part& part) {
    return part.end() > window_ && (ends_epoch(part) || part.end() - window_ >= order_.least_window_tokens);
  };
  size_t last = 0;
  while (!closes(parts_[last])) {
    if (++last == parts_.size()) open_next_part();
  }
  const int64_t tokens = parts_[last].end() - window_;
  const int64_t samples =
      ends_epoch(parts_[last]) ? ceil_div(tokens, order_.sample_tokens) : tokens / order_.sample_tokens;
  return std::max<int64_t>(1, std::min(samples, order_.most_window_tokens / order_.sample_tokens));
}

// At the end of a file the position stays in it, so that it depends on no file that has not been read.
void CorpusStream::end_window() {
  window_ += window_samples_ * order_.sample_tokens;
  const int64_t last_epoch = part_with(window_ - 1).epoch;
  if (!order_.shuffle_seed) epoch_ = last_epoch;
  while (parts_.front().end() < window_) parts_.pop_front();
  window_samples_ = taken_ = 0;
}

void CorpusStream::read(int64_t offset, std::span<int32_t> out) {
  while (!out.empty()) {
    const Part& part = part_with(offset);
    const int64_t count = std::min(std::ssize(out), part.end() - offset);
    part.tokens->read(offset - part.begin, out.first(count));
    out = out.subspan(count);
    offset += count;
  }
}

void CorpusStream::next(std::span<int32_t> out) {
  if (parts_.empty()) seek();
  while (window_samples_ == 0) {
    window_samples_ = samples_in_window();
    if (taken_ >= window_samples_) end_window();  // on resuming with longer samples
  }
  if (!out.empty()) {
    const Part& first = parts_.front();
    int64_t sample = 0;
    if (order_.shuffle_seed) {
      sample = Permutation(window_samples_,
                           {*order_.shuffle_seed, first.epoch, first.place, window_ - first.begin})[taken_];
    }
    read(window_ + sample * order_.sample_tokens, out);
  }
  ++samples_;
  if (++taken_ == window_samples_) end_window();
}

CorpusPosition CorpusStream::position() const {
  if (parts_.empty()) return start_;
  const Part& first = parts_.front();
  return {.epoch = first.epoch,
          .file = first.place,
          .token = window_ - first.begin,
          .file_tokens = first.tokens->size(),
          .file_bytes = file_at(*dataset_, order_.shuffle_seed, first.epoch, first.place).bytes,
          .window_taken = taken_ * order_.sample_tokens,
          .samples = samples()};
}

}  // namespace titan
