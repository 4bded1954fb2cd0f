// The examples of one file, as the token cache holds them and as training reads them.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "torchtitan_cpp/data/token_file.h"
#include "torchtitan_cpp/data/token_options.h"

namespace titan {

// An entry holds the examples' tokens with their flags, and then one of these for each.
struct ExampleSize {
  int32_t tokens = 0;
  int32_t needed = 0;  // up to the last that counts
  int32_t labels = 0;
};

// Makes that index from the tokens, which come in whole examples.
void index_examples(std::span<const int32_t> tokens, std::vector<int32_t>& index);

std::vector<ExampleSize> read_example_index(const TokenFile& entry);

struct ExampleTotals {
  int64_t examples = 0;
  int64_t skipped = 0;  // records in which nothing counts
  int64_t labels = 0;   // before any is cut off
  int64_t longest = 0;
  int64_t cut = 0;  // examples
  int64_t samples = 0;
  SampleCounts kept;

  void operator+=(const ExampleTotals& other);
};

// The tokens of whole samples, padded. An example that is too long for one is cut, and left out if nothing
// then counts.
class PackedExamples final : public TokenFile {
 public:
  PackedExamples(std::shared_ptr<const TokenFile> entry, const ExampleLayout& layout);

  const ExampleTotals& totals() const { return totals_; }

  bool is_in_memory() const override { return entry_->is_in_memory(); }
  void read(int64_t first, std::span<int32_t> out) const override;
  SampleCounts counts_at(int64_t first, int64_t sample_tokens) const override;

 private:
  struct Piece {
    int64_t offset = 0;  // in the entry
    int32_t tokens = 0;
    int32_t labels = 0;
  };

  std::vector<Piece> cut_to_fit();
  std::span<const Piece> pieces_of(int64_t sample) const;

  std::shared_ptr<const TokenFile> entry_;
  int64_t sample_tokens_;
  ExampleTotals totals_;
  std::vector<Piece> pieces_;
  std::vector<int64_t> first_pieces_ = {0};  // by sample, and last their number
};

}  // namespace titan
