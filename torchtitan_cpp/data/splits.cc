#include "torchtitan_cpp/data/splits.h"

#include <algorithm>
#include <array>
#include <utility>

#include "torchtitan_cpp/data/data_file.h"

namespace titan {
namespace {

constexpr std::array<std::pair<std::string_view, std::string_view>, 10> kSplitWords = {{
    {"train", "train"},
    {"training", "train"},
    {"validation", "validation"},
    {"valid", "validation"},
    {"dev", "validation"},
    {"val", "validation"},
    {"test", "test"},
    {"testing", "test"},
    {"eval", "test"},
    {"evaluation", "test"},
}};

// Where `word` last stands by itself in `name`, or -1.
int64_t find_word(std::string_view name, std::string_view word) {
  const auto is_gap = [&](size_t at) {
    return at >= name.size() || std::string_view("-._ 0123456789").find(name[at]) != std::string_view::npos;
  };
  int64_t found = -1;
  for (size_t at = name.find(word); at != std::string_view::npos; at = name.find(word, at + 1)) {
    if ((at == 0 || is_gap(at - 1)) && is_gap(at + word.size())) found = static_cast<int64_t>(at);
  }
  return found;
}

// Of several words the last counts, as in "dev_docs_train".
std::string_view split_of_name(std::string_view name) {
  const auto place = [&](const auto& entry) { return find_word(name, entry.first); };
  const auto* last = std::ranges::max_element(kSplitWords, {}, place);
  return place(*last) < 0 ? "" : last->second;
}

}  // namespace

std::string canonical_split(std::string_view name) {
  const std::string lower = lower_case(name);
  const auto* known = std::ranges::find(kSplitWords, lower, [](const auto& entry) { return entry.first; });
  return known == kSplitWords.end() ? lower : std::string(known->second);
}

std::string split_of(std::string_view path, std::string_view other) {
  const bool has_other = !other.empty() && split_of_name(other) != other;
  const std::string lower = lower_case(path);
  for (std::string_view rest = lower; !rest.empty();) {
    const std::string_view name = rest.substr(0, rest.find('/'));
    if (has_other && find_word(name, other) >= 0) return std::string(other);
    if (const std::string_view split = split_of_name(name); !split.empty()) return std::string(split);
    rest.remove_prefix(std::min(name.size() + 1, rest.size()));
  }
  return "";
}

}  // namespace titan
