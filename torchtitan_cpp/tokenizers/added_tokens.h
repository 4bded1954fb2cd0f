// The tokens that a tokenizer.json finds in a text before it splits the text into words.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "torchtitan_cpp/tokenizers/bpe.h"

namespace titan {

class AddedTokens {
 public:
  // A special token stays text, but no other token is found inside it.
  void add(const std::string& content, int32_t id, bool is_special);

  struct Found {
    size_t begin;
    size_t end;
    int32_t id;
  };
  // The leftmost, and of those the longest. Without one: the end of the text, and kNoToken.
  Found find(std::string_view text) const;

 private:
  std::map<std::string, int32_t, std::less<>> ids_;  // kNoToken for the special ones
  std::array<std::set<size_t, std::greater<>>, 256> lengths_by_first_byte_;
  bool all_special_ = true;
};

}  // namespace titan
