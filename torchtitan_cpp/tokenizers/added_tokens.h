// The tokens that are found in a text before it is split into words.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>

#include "torchtitan_cpp/tokenizers/bpe.h"

namespace titan {

class AddedTokens {
 public:
  struct Token {
    int32_t id = kNoToken;
    bool is_special = false;
    bool strips_left = false;  // it takes the white space on that side with it
    bool strips_right = false;
    bool is_single_word = false;  // it is not found next to a letter, a digit or an underscore
  };
  void add(const std::string& content, const Token& token);

  struct Found {
    size_t begin;
    size_t end;
    int32_t id;
  };
  // The leftmost from `from` on, and of those the longest. Without one: the end of the text, and kNoToken. A
  // special token that is not among the sorted `markers` stays text, but no other token is found inside it.
  Found find(std::string_view text, size_t from, std::span<const int32_t> markers) const;

 private:
  std::map<std::string, Token, std::less<>> tokens_;
  std::array<std::set<size_t, std::greater<>>, 256> lengths_by_first_byte_;
  bool all_special_ = true;
};

}  // namespace titan
