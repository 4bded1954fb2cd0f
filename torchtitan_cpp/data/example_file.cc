#include "torchtitan_cpp/data/example_file.h"

#include <algorithm>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/sample.h"
#include "torchtitan_cpp/data/packing.h"
#include "torchtitan_cpp/data/shuffle.h"

namespace titan {
namespace {

constexpr int64_t kNumbersPerExample = 3;

// What follows the last label changes no loss.
ExampleSize measure_example(std::span<const int32_t> example) {
  ExampleSize size;
  for (const int32_t token : example) {
    ++size.tokens;
    if (!is_counted(token)) continue;
    size.needed = size.tokens;
    ++size.labels;
  }
  return size;
}

}  // namespace

void index_examples(std::span<const int32_t> tokens, std::vector<int32_t>& index) {
  while (!tokens.empty()) {
    const ExampleSize size =
        measure_example({tokens.begin(), std::find_if(tokens.begin() + 1, tokens.end(), begins_document)});
    index.insert(index.end(), {size.tokens, size.needed, size.labels});
    tokens = tokens.subspan(size.tokens);
  }
}

std::vector<ExampleSize> read_example_index(const TokenFile& entry) {
  std::vector<int32_t> numbers(kNumbersPerExample * entry.text().value_or(TextCounts()).documents);
  if (!numbers.empty()) entry.read(entry.size() - std::ssize(numbers), numbers);
  std::vector<ExampleSize> sizes;
  for (size_t at = 0; at < numbers.size(); at += kNumbersPerExample)
    sizes.push_back({numbers[at], numbers[at + 1], numbers[at + 2]});
  return sizes;
}

void ExampleTotals::operator+=(const ExampleTotals& other) {
  examples += other.examples;
  skipped += other.skipped;
  labels += other.labels;
  longest = std::max(longest, other.longest);
  cut += other.cut;
  samples += other.samples;
  kept += other.kept;
}

PackedExamples::PackedExamples(std::shared_ptr<const TokenFile> entry, const ExampleLayout& layout)
    : entry_(std::move(entry)), sample_tokens_(layout.sample_tokens) {
  std::vector<Piece> pieces = cut_to_fit();
  if (layout.packs && layout.shuffle_seed && !pieces.empty()) {
    const std::vector<Piece> in_order = pieces;
    const Permutation order(std::ssize(pieces), {*layout.shuffle_seed});
    for (int64_t i = 0; i < std::ssize(pieces); ++i) pieces[i] = in_order[order[i]];
  }
  std::vector<int64_t> lengths(pieces.size());
  std::ranges::transform(pieces, lengths.begin(), &Piece::tokens);
  for (const std::vector<int64_t>& sample : pack(lengths, sample_tokens_, layout.packs ? INT64_MAX : 1)) {
    for (const int64_t example : sample) pieces_.push_back(pieces[example]);
    first_pieces_.push_back(std::ssize(pieces_));
    totals_.kept += counts_at(totals_.samples++ * sample_tokens_, sample_tokens_);
  }
  set_size(totals_.samples * sample_tokens_);
}

std::vector<PackedExamples::Piece> PackedExamples::cut_to_fit() {
  totals_.skipped = entry_->text().value_or(TextCounts()).nulls;
  std::vector<Piece> pieces;
  std::vector<int32_t> start;
  int64_t offset = 0;
  for (const ExampleSize& whole : read_example_index(*entry_)) {
    ++totals_.examples;
    totals_.labels += whole.labels;
    totals_.longest = std::max<int64_t>(totals_.longest, whole.needed);
    ExampleSize kept = whole;
    if (whole.needed > sample_tokens_) {
      ++totals_.cut;
      start.resize(sample_tokens_);
      entry_->read(offset, start);
      kept = measure_example(start);
    }
    if (kept.labels > 0) pieces.push_back({offset, kept.needed, kept.labels});
    offset += whole.tokens;
  }
  return pieces;
}

std::span<const PackedExamples::Piece> PackedExamples::pieces_of(int64_t sample) const {
  return {pieces_.begin() + first_pieces_.at(sample), pieces_.begin() + first_pieces_.at(sample + 1)};
}

void PackedExamples::read(int64_t first, std::span<int32_t> out) const {
  std::vector<int32_t> sample;
  while (!out.empty()) {
    sample.assign(sample_tokens_, kPadding);
    int64_t filled = 0;
    for (const Piece& piece : pieces_of(first / sample_tokens_)) {
      entry_->read(piece.offset, std::span(sample).subspan(filled, piece.tokens));
      filled += piece.tokens;
    }
    const int64_t count = std::min(std::ssize(out), sample_tokens_ - (first % sample_tokens_));
    std::copy_n(sample.begin() + first % sample_tokens_, count, out.begin());
    out = out.subspan(count);
    first += count;
  }
}

SampleCounts PackedExamples::counts_at(int64_t first, int64_t sample_tokens) const {
  check(sample_tokens == sample_tokens_ && first % sample_tokens == 0,
        "a sample would begin inside an example");
  SampleCounts counts;
  for (const Piece& piece : pieces_of(first / sample_tokens)) counts += {piece.tokens, piece.labels};
  counts.inputs = std::min(counts.inputs, sample_tokens - 1);
  return counts;
}

}  // namespace titan
