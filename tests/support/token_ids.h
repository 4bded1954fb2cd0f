// Texts and their ids, for the tests of tokenizers and of corpora.
#pragma once

#include <random>
#include <string>
#include <vector>

#include "torchtitan_cpp/tokenizers/tokenizer.h"

namespace titan::testing {

using Ids = std::vector<int32_t>;

inline std::string random_text(std::mt19937& random, const std::vector<std::string>& alphabet,
                               size_t length) {
  std::string text;
  for (size_t i = 0; i < length; ++i) text += alphabet[random() % alphabet.size()];
  return text;
}

inline Ids framed(const Tokenizer& tokenizer, std::string_view text) {
  Ids ids = tokenizer.encode(text);
  if (tokenizer.bos() != kNoToken) ids.insert(ids.begin(), tokenizer.bos());
  ids.push_back(tokenizer.eos());
  return ids;
}

}  // namespace titan::testing
