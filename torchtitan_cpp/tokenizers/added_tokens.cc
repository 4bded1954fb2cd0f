#include "torchtitan_cpp/tokenizers/added_tokens.h"

namespace titan {

void AddedTokens::add(const std::string& content, int32_t id, bool is_special) {
  ids_.emplace(content, is_special ? kNoToken : id);
  lengths_by_first_byte_[static_cast<unsigned char>(content.front())].insert(content.size());
  all_special_ = all_special_ && is_special;
}

AddedTokens::Found AddedTokens::find(std::string_view text) const {
  for (size_t at = 0; !all_special_ && at < text.size(); ++at) {
    for (const size_t length : lengths_by_first_byte_[static_cast<unsigned char>(text[at])]) {
      const auto found = ids_.find(text.substr(at, length));
      if (found == ids_.end()) continue;
      if (found->second != kNoToken) return {at, at + found->first.size(), found->second};
      at += found->first.size() - 1;
      break;
    }
  }
  return {text.size(), text.size(), kNoToken};
}

}  // namespace titan
