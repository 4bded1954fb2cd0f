#include "torchtitan_cpp/tokenizers/word_splitter.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <string>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/utf8.h"

namespace titan {
namespace {

constexpr size_t kLongestRun = 25'000;

PCRE2_SPTR code_units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

pcre2_code* compile_pattern() {
  // Unicode's White_Space, which tiktoken means by \s. PCRE2's own \s also takes U+180E.
  constexpr std::string_view kSpace =
      R"(\t-\r \x85\xA0\x{1680}\x{2000}-\x{200A}\x{2028}\x{2029}\x{202F}\x{205F}\x{3000})";
  const std::string pattern = fmt::format(
      R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|\p{{N}}{{1,3}}| ?[^{0}\p{{L}}\p{{N}}]+[\r\n]*)"
      R"(|[{0}]*[\r\n]+|[{0}]+(?![^{0}])|[{0}]+)",
      kSpace);
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(code_units(pattern), pattern.size(),
                                   PCRE2_UTF | PCRE2_UCP | PCRE2_ANCHORED, &error, &offset, nullptr);
  check(code != nullptr, "PCRE2 cannot compile the tokenizer's pattern (error {} at {})", error, offset);
  // Where the system forbids generated code, the interpreter gives the same matches.
  static_cast<void>(pcre2_jit_compile(code, PCRE2_JIT_COMPLETE));
  return code;
}

// Python's str.isspace, by which torchtitan tells runs apart.
bool is_space(char32_t c) {
  if (c < 0x80) return (c >= '\t' && c <= '\r') || (c >= 0x1C && c <= ' ');
  return c == 0x85 || c == 0xA0 || c == 0x1680 || (c >= 0x2000 && c <= 0x200A) || c == 0x2028 ||
         c == 0x2029 || c == 0x202F || c == 0x205F || c == 0x3000;
}

// The bytes before the first character that would make a run too long.
size_t bytes_before_run_cut(std::string_view text) {
  if (text.size() <= kLongestRun) return text.size();
  size_t run = 0;
  bool run_of_spaces = false;
  for (size_t at = 0; at < text.size();) {
    const size_t start = at;
    const bool space = is_space(next_character(text, at));
    run = space == run_of_spaces ? run + 1 : 1;
    run_of_spaces = space;
    if (run > kLongestRun) return start;
  }
  return text.size();
}

}  // namespace

std::string unicode_version() {
  std::array<char, 32> version{};
  pcre2_config(PCRE2_CONFIG_UNICODE_VERSION, version.data());
  return version.data();
}

WordSplitter::WordSplitter() : pattern_(compile_pattern(), pcre2_code_free) {}

std::vector<std::string_view> WordSplitter::split(std::string_view text) const {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  check(match != nullptr, "PCRE2 is out of memory");
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match.get());
  std::vector<std::string_view> words;
  while (!text.empty()) {
    const std::string_view part = text.substr(0, bytes_before_run_cut(text));
    for (size_t at = 0; at < part.size(); at = bounds[1]) {
      // Without NO_UTF_CHECK each match would validate the rest of the text again.
      const int status = pcre2_match(pattern_.get(), code_units(part), part.size(), at, PCRE2_NO_UTF_CHECK,
                                     match.get(), nullptr);
      check(status > 0, "PCRE2 cannot split a text into words (error {})", status);
      words.push_back(part.substr(at, bounds[1] - at));
    }
    text.remove_prefix(part.size());
  }
  return words;
}

}  // namespace titan
