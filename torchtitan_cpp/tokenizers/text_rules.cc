#include "torchtitan_cpp/tokenizers/text_rules.h"

#include <algorithm>

namespace titan {

std::vector<int32_t> encode_start(const Tokenizer& tokenizer, const TextRules& rules, std::string_view text) {
  std::vector<int32_t> ids = tokenizer.encode_marked(text, rules.markers);
  const int32_t bos = tokenizer.bos();
  const bool spells_bos =
      !ids.empty() && ids.front() == bos && std::ranges::binary_search(rules.markers, bos);
  if (rules.adds_bos && !spells_bos) ids.insert(ids.begin(), bos);
  return ids;
}

DocumentMarks document_marks(const Tokenizer& tokenizer, const TextRules& rules) {
  return {tokenizer.eos(), rules.bos_begins_document ? std::optional(tokenizer.bos()) : std::nullopt};
}

std::vector<int32_t> markers_of_template(const Tokenizer& tokenizer, std::string_view chat_template) {
  const auto mentions = [&](std::string_view text) {
    return chat_template.find(text) != std::string_view::npos;
  };
  const bool wraps_roles = mentions("'<|'") || mentions("\"<|\"");  // as in '<|' + role + '|>'
  std::vector<int32_t> markers;
  for (const auto& [id, name] : tokenizer.special_tokens()) {
    const bool is_role = name == "<|system|>" || name == "<|user|>" || name == "<|assistant|>";
    if (mentions(name) || (is_role && wraps_roles) || (id == tokenizer.bos() && mentions("bos_token")) ||
        (id == tokenizer.eos() && mentions("eos_token"))) {
      markers.push_back(id);
    }
  }
  return markers;
}

std::vector<int32_t> all_markers(const Tokenizer& tokenizer) {
  std::vector<int32_t> markers;
  for (const auto& [id, name] : tokenizer.special_tokens()) markers.push_back(id);
  return markers;
}

}  // namespace titan
