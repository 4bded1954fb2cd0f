#include "torchtitan_cpp/tokenizers/added_tokens.h"

#include <algorithm>

#include "torchtitan_cpp/base/utf8.h"
#include "torchtitan_cpp/tokenizers/word_splitter.h"

namespace titan {
namespace {

size_t previous_character(std::string_view text, size_t at) {
  --at;
  while (is_continuation_byte(text[at])) --at;
  return at;
}

// What Rust's regular expressions mean by \w.
bool is_word_character(std::string_view text, size_t at) {
  static const WordSplitter words(
      "[\\p{L}\\p{M}\\p{Nd}\\p{Nl}\\p{Pc}\u200C\u200D\u24B6-\u24E9\U0001F130-\U0001F149\U0001F150-"
      "\U0001F169\U0001F170-\U0001F189]",
      false);
  bool is_word = false;
  words.split(text.substr(at, bytes_of_characters(text.substr(at, 4), 1)),
              [&](std::string_view) { is_word = true; });
  return is_word;
}

bool stands_alone(std::string_view text, size_t begin, size_t end) {
  return (begin == 0 || !is_word_character(text, previous_character(text, begin))) &&
         (end == text.size() || !is_word_character(text, end));
}

AddedTokens::Found with_stripped_space(std::string_view text, size_t from, size_t begin, size_t end,
                                       const AddedTokens::Token& token) {
  while (token.strips_left && begin > from) {
    const size_t previous = previous_character(text, begin);
    if (size_t at = previous; !is_white_space(next_character(text, at))) break;
    begin = previous;
  }
  for (size_t at = end; token.strips_right && at < text.size() && is_white_space(next_character(text, at));)
    end = at;
  return {begin, end, token.id};
}

}  // namespace

void AddedTokens::add(const std::string& content, const Token& token) {
  tokens_.emplace(content, token);
  lengths_by_first_byte_[static_cast<unsigned char>(content.front())].insert(content.size());
  all_special_ = all_special_ && token.is_special;
}

AddedTokens::Found AddedTokens::find(std::string_view text, size_t from,
                                     std::span<const int32_t> markers) const {
  const bool may_find = !all_special_ || !markers.empty();
  for (size_t at = from; may_find && at < text.size(); ++at) {
    for (const size_t length : lengths_by_first_byte_[static_cast<unsigned char>(text[at])]) {
      const auto found = tokens_.find(text.substr(at, length));
      if (found == tokens_.end()) continue;
      const auto& [content, token] = *found;
      const size_t end = at + content.size();
      if ((!token.is_special || std::ranges::binary_search(markers, token.id)) &&
          (!token.is_single_word || stands_alone(text, at, end))) {
        return with_stripped_space(text, from, at, end, token);
      }
      at += content.size() - 1;
      break;
    }
  }
  return {text.size(), text.size(), kNoToken};
}

}  // namespace titan
