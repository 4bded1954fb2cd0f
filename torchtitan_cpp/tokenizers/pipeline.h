// The steps by which a tokenizer.json turns a text into ids.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "torchtitan_cpp/tokenizers/added_tokens.h"
#include "torchtitan_cpp/tokenizers/bpe.h"
#include "torchtitan_cpp/tokenizers/word_splitter.h"

namespace titan {

// The members are in the order in which they act.
struct TextPipeline {
  struct Normalizer {
    enum Kind : uint8_t { kPrepend, kReplace, kNfc } kind = kNfc;
    std::string from;
    std::string to;
  };

  struct PreTokenizer {
    bool marks_spaces = false;
    std::string prefix;                // goes before each piece that does not start with it
    bool prefixes_only_first = false;  // or only before the piece that starts the text
    std::optional<WordSplitter> splitter;
  };

  AddedTokens raw_tokens;
  std::vector<Normalizer> normalizers;
  AddedTokens normalized_tokens;
  std::vector<PreTokenizer> pre_tokenizers;

  std::string normalize(std::string_view text) const;

  // Whether a text gains a space at its start, which decoding must take away.
  bool adds_leading_space() const;

  std::vector<int32_t> encode(std::string_view text, const Bpe& bpe, std::span<const int32_t> markers) const;
};

}  // namespace titan
