#include "torchtitan_cpp/tokenizers/added_tokens.h"

#include <algorithm>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/utf8.h"

namespace titan {
namespace {

AddedTokens::Found with_stripped_space(std::string_view text, size_t begin, size_t end,
                                       const AddedTokens::Token& token) {
  while (token.strips_left && begin > 0) {
    size_t previous = begin - 1;
    while (is_continuation_byte(text[previous])) --previous;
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

AddedTokens::Found AddedTokens::find(std::string_view text, std::span<const int32_t> markers) const {
  const bool may_find = !all_special_ || !markers.empty();
  for (size_t at = 0; may_find && at < text.size(); ++at) {
    for (const size_t length : lengths_by_first_byte_[static_cast<unsigned char>(text[at])]) {
      const auto found = tokens_.find(text.substr(at, length));
      if (found == tokens_.end()) continue;
      const auto& [content, token] = *found;
      if (!token.is_special || std::ranges::binary_search(markers, token.id)) {
        if (token.is_single_word)
          refuse("single_word is not implemented, and the token \"{}\" has it", content);
        return with_stripped_space(text, at, at + content.size(), token);
      }
      at += content.size() - 1;
      break;
    }
  }
  return {text.size(), text.size(), kNoToken};
}

}  // namespace titan
