// A fine-tuning record as tokens, of which only the answers count in the loss (docs/fine-tuning.md).
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "torchtitan_cpp/data/record_kind.h"
#include "torchtitan_cpp/data/token_options.h"

namespace titan {

class Row;

// Safe to use from several threads at once.
class ExampleEncoder {
 public:
  // The arguments outlive it.
  ExampleEncoder(const TokenOptions& options, const Tokenizer& tokenizer);

  // With the flags of base/sample.h. Empty for a record that is null, or in which nothing counts. Refuses
  // with the reason, to which the caller adds the file and line.
  std::vector<int32_t> encode(std::string_view record);

 private:
  std::vector<int32_t> encode_row(const Row& row);
  std::vector<int32_t> encode_chat(const std::string& request);
  std::vector<int32_t> encode_exchange(const Row& row, const std::string& question,
                                       const std::string& answer);
  std::vector<int32_t> encode_given(const Row& row) const;

  const TokenOptions& options_;
  const Tokenizer& tokenizer_;
  RecordFormat format_;
  TextRules rules_;
  std::vector<int32_t> chat_markers_;
  ChatRenderer renderer_;
};

}  // namespace titan
