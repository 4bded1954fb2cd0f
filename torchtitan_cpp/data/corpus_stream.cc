#include "torchtitan_cpp/data/corpus_stream.h"

#include <algorithm>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/data/token_supply.h"

namespace titan {

CorpusStream::CorpusStream(const Dataset& dataset, const SampleOrder& order, const CorpusPosition& start,
                           TokenSupply& supply, std::stop_token stop, bool takes_digests)
    : dataset_(&dataset),
      order_(order),
      first_pass_(std::make_shared<CorpusPass>(dataset, order.shuffle_seed, start)),
      supply_(&supply),
      stop_(std::move(stop)),
      takes_digests_(takes_digests),
      digests_(dataset.files.size()),
      epoch_may_have_text_(!start.files.empty()),
      has_holes_(std::ranges::count(first_pass_->order, Stretch::kHole, &Stretch::file) > 0),
      window_(start.window),
      epoch_(start.epoch),
      samples_(start.samples) {
  check(window_.taken == 0 || window_.sample_tokens == order.sample_tokens,
        "an open window has samples of another length");
  const int64_t file = first_pass_->order.at(0).file;
  if (file != Stretch::kHole) supply.expect(dataset, dataset.files.at(file));
}

void CorpusStream::start_early() {
  if (order_.shuffle_seed || !first_pass_->start.files.empty()) return;
  const DataFile& file = dataset_->files.front();
  head_ = supply_->open_head(file);
  if (head_)
    first_pass_->in_head = {file.path, file.bytes, 0, FileProgress::kUncounted,
                            takes_digests_ ? sampled_digest(file) : ""};
}

// False once the head is used up, and the whole file has taken its place.
bool CorpusStream::take_from_head(std::span<int32_t> out) {
  if (head_->reach(window_begin_ + order_.sample_tokens, stop_)) {
    head_->read(window_begin_, out);
    window_begin_ += order_.sample_tokens;
    ++samples_;
    return true;
  }
  seek();
  if (digest_of_tokens(*parts_.front().tokens, window_begin_) != digest_of_tokens(*head_, window_begin_))
    refuse("{} changed while it was being tokenized; start again once it is complete",
           dataset_->files.front().path);
  head_.reset();
  return false;
}

void CorpusStream::expect_files_after(const CorpusPass& pass, int64_t index) {
  const int64_t files = std::ssize(dataset_->files);
  for (int64_t next = index + 1; next <= index + supply_->files_ahead(*dataset_); ++next) {
    const int64_t beyond = next - std::ssize(pass.order);
    int64_t file = beyond < 0 ? pass.order[next].file : beyond % files;
    if (beyond >= 0 && order_.shuffle_seed)
      file = Permutation(files, {*order_.shuffle_seed, pass.start.epoch + 1 + beyond / files})[file];
    if (file != Stretch::kHole) supply_->expect(*dataset_, dataset_->files[file]);
  }
}

void CorpusStream::open_part(const std::shared_ptr<CorpusPass>& pass, int64_t index, int64_t begin) {
  expect_files_after(*pass, index);
  Stretch stretch = pass->order[index];
  std::shared_ptr<const TokenFile> tokens;
  if (stretch.file != Stretch::kHole) {
    const DataFile& file = dataset_->files.at(stretch.file);
    tokens = supply_->open(*dataset_, file, stop_);
    if (stretch.end == Stretch::kToTheEnd) stretch.end = tokens->size();
    if (std::max(stretch.first, stretch.end) > tokens->size()) {
      refuse("reading should go on at token {} of {}, which has only {}",
             std::max(stretch.first, stretch.end), file.path, tokens->size());
    }
    FileProgress& after = pass->after[index] = {file.path, file.bytes, stretch.end, tokens->size()};
    if (takes_digests_) {
      if (digests_[stretch.file].empty()) digests_[stretch.file] = sampled_digest(file);
      after.digest = digests_[stretch.file];
      after.token_digest = digest_of_tokens(*tokens, stretch.end);
    }
    epoch_may_have_text_ = epoch_may_have_text_ || supply_->has_text(*tokens);
  }
  parts_.push_back({pass, index, begin, stretch.end - stretch.first, tokens});
  if (parts_.back().ends_epoch() && !epoch_may_have_text_)
    refuse("{} is empty: it holds no text", dataset_->name);
}

void CorpusStream::open_next_part() {
  const Part& last = parts_.back();
  if (!last.ends_epoch()) {
    open_part(last.pass, last.index + 1, last.end());
    return;
  }
  epoch_may_have_text_ = false;
  open_part(
      std::make_shared<CorpusPass>(*dataset_, order_.shuffle_seed, CorpusPosition{.epoch = last.epoch() + 1}),
      0, last.end());
}

void CorpusStream::seek() {
  open_part(first_pass_, 0, 0);
  if (window_.taken > 0 && window_.samples == 0) open_window();
  if (window_.taken > 0) part_with(window_.samples * window_.sample_tokens - 1, true);
}

const CorpusStream::Part& CorpusStream::part_with(int64_t offset, bool stays_in_pass) {
  while (parts_.back().end() <= offset) {
    if (stays_in_pass && parts_.back().ends_epoch()) return parts_.back();
    open_next_part();
  }
  return *std::ranges::upper_bound(parts_, offset, {}, &Part::end);
}

// A window stops short of the sample that reaches into the next file, which may not be ready. The sample that
// reaches into the next pass belongs to this one.
int64_t CorpusStream::samples_in_window() {
  if (!order_.shuffle_seed) return 1;
  epoch_ = part_with(window_begin_).epoch();
  const auto closes = [&](const Part& part) {
    return part.end() > window_begin_ &&
           (part.ends_epoch() || part.end() - window_begin_ >= order_.least_window_tokens);
  };
  size_t last = 0;
  while (!closes(parts_[last])) {
    if (++last == parts_.size()) open_next_part();
  }
  const int64_t tokens = parts_[last].end() - window_begin_;
  const int64_t samples =
      parts_[last].ends_epoch() ? ceil_div(tokens, order_.sample_tokens) : tokens / order_.sample_tokens;
  return std::max<int64_t>(1, std::min(samples, order_.most_window_tokens / order_.sample_tokens));
}

void CorpusStream::open_window() {
  const int64_t samples = samples_in_window();
  const Part& first = parts_.front();
  window_ = {samples,
             window_.taken,
             order_.sample_tokens,
             order_.shuffle_seed.value_or(0),
             first.epoch(),
             first.pass->start.place + first.index,
             first.token_at(window_begin_)};
  // A mark describes one pass, and the one before may have ended just here.
  const int64_t epoch = part_with(window_begin_).epoch();
  while (parts_.front().epoch() < epoch) parts_.pop_front();
}

// At the end of a file the position stays in it, so that it depends on no file that has not been read.
void CorpusStream::end_window() {
  window_begin_ += window_.samples * order_.sample_tokens;
  const int64_t last_epoch = part_with(window_begin_ - 1).epoch();
  if (!order_.shuffle_seed) epoch_ = last_epoch;
  while (parts_.front().end() < window_begin_) parts_.pop_front();
  window_ = {};
  has_holes_ = false;
}

int64_t CorpusStream::offset_of_next_sample() const {
  if (window_.samples == 1) return window_begin_;
  return window_begin_ + window_order(window_)[window_.taken] * order_.sample_tokens;
}

bool CorpusStream::touches_hole(int64_t offset) {
  for (const int64_t end = offset + order_.sample_tokens; offset < end; offset = part_with(offset).end()) {
    if (!part_with(offset).tokens) return true;
  }
  return false;
}

void CorpusStream::read(int64_t offset, std::span<int32_t> out) {
  while (!out.empty()) {
    const Part& part = part_with(offset);
    const int64_t count = std::min(std::ssize(out), part.end() - offset);
    part.tokens->read(part.token_at(offset), out.first(count));
    out = out.subspan(count);
    offset += count;
  }
}

SampleCounts CorpusStream::next(std::span<int32_t> out) {
  if (head_ && take_from_head(out)) return head_->counts_at(0, order_.sample_tokens);
  SampleCounts counts;
  if (parts_.empty()) seek();
  for (bool is_whole = false; !is_whole;) {
    if (window_.samples == 0) open_window();
    is_whole = !has_holes_ || !touches_hole(offset_of_next_sample());
    if (is_whole) {
      const int64_t offset = offset_of_next_sample();
      const Part& part = part_with(offset);
      if (part.tokens) counts = part.tokens->counts_at(part.token_at(offset), order_.sample_tokens);
      if (!out.empty()) read(offset, out);
    }
    if (++window_.taken >= window_.samples) end_window();
  }
  ++samples_;
  return counts;
}

CorpusMark CorpusStream::mark() const {
  if (head_ && window_begin_ > 0)
    return {.pass = first_pass_,
            .has_begun = true,
            .token = window_begin_,
            .end = window_begin_,
            .last_tokens = head_,
            .samples = samples_,
            .is_in_head = true};
  if (parts_.empty()) return {.pass = first_pass_, .samples = samples_};
  const int64_t end = window_begin_ + window_.samples * window_.sample_tokens;
  const Part& first = parts_.front();
  const Part& last = *std::ranges::partition_point(parts_, [&](const Part& part) {
    return part.pass == first.pass && !part.ends_epoch() && part.end() < end;
  });
  return {first.pass,  true,
          first.index, first.token_at(window_begin_),
          last.index,  last.token_at(std::min(end, last.end())),
          last.tokens, window_,
          samples_};
}

}  // namespace titan
