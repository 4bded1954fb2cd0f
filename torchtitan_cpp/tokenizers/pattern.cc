#include "torchtitan_cpp/tokenizers/pattern.h"

#include <algorithm>
#include <cctype>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/utf8.h"

namespace titan {
namespace {

// Unicode's White_Space, which Oniguruma and tiktoken mean by \s. PCRE2's own \s also takes U+180E.
constexpr std::string_view kWhiteSpace =
    R"(\t-\r \x85\xA0\x{1680}\x{2028}\x{2029}\x{202F}\x{205F}\x{3000}\x{2000}-\x{200A})";

// Both know Unicode 16, and Debian 12's PCRE2 knows 14. These are the letters and numbers added in between.
constexpr std::string_view kNewLetters =
    R"(\x{1C89}-\x{1C8A}\x{A7CB}-\x{A7CD}\x{A7DA}-\x{A7DC}\x{105C0}-\x{105F3}\x{10D4A}-\x{10D65})"
    R"(\x{10D6F}-\x{10D85}\x{10EC2}-\x{10EC4}\x{1123F}-\x{11240}\x{11380}-\x{11389}\x{1138B}\x{1138E})"
    R"(\x{11390}-\x{113B5}\x{113B7}\x{113D1}\x{113D3}\x{11BC0}-\x{11BE0}\x{11F02}\x{11F04}-\x{11F10})"
    R"(\x{11F12}-\x{11F33}\x{1342F}\x{13441}-\x{13446}\x{13460}-\x{143FA}\x{16100}-\x{1611D})"
    R"(\x{16D40}-\x{16D6C}\x{18CFF}\x{1B132}\x{1B155}\x{1DF25}-\x{1DF2A}\x{1E030}-\x{1E06D})"
    R"(\x{1E4D0}-\x{1E4EB}\x{1E5D0}-\x{1E5ED}\x{1E5F0}\x{2B739}\x{2EBF0}-\x{2EE5D}\x{31350}-\x{323AF})";
constexpr std::string_view kNewNumbers =
    R"(\x{10D40}-\x{10D49}\x{116D0}-\x{116E3}\x{11BF0}-\x{11BF9}\x{11F50}-\x{11F59}\x{16130}-\x{16139})"
    R"(\x{16D70}-\x{16D79}\x{1CCF0}-\x{1CCF9}\x{1D2C0}-\x{1D2D3}\x{1E4F0}-\x{1E4F9}\x{1E5F1}-\x{1E5FA})";

bool is_punctuation(char c) { return c >= ' ' && c < 0x7F && std::isalnum(c) == 0; }

class PatternTranslator {
 public:
  explicit PatternTranslator(std::string_view pattern) : pattern_(pattern), rest_(pattern) {}

  std::string translate() {
    while (!rest_.empty()) {
      switch (rest_.front()) {
        case '\\':
          escape(false);
          break;
        case '[':
          character_class();
          break;
        case '(':
          group();
          break;
        case '{':
          interval();
          break;
        case '.':
          replace(1, R"([^\n])");
          break;
        case '^':
        case '$':
          unsupported(1);
        default:
          copy(1);
      }
    }
    return out_;
  }

 private:
  void replace(size_t bytes, std::string_view by) {
    out_ += by;
    rest_.remove_prefix(std::min(bytes, rest_.size()));
  }
  void copy(size_t bytes) { replace(bytes, rest_.substr(0, bytes)); }

  [[noreturn]] void unsupported(size_t characters) const {
    refuse("{} in the pattern {} is not implemented", rest_.substr(0, bytes_of_characters(rest_, characters)),
           pattern_);
  }

  // The length up to and with `closer`.
  size_t length_through(char closer) const {
    const size_t at = rest_.find(closer);
    if (at == std::string_view::npos) refuse("the pattern {} lacks a {}", pattern_, closer);
    return at + 1;
  }

  void escape(bool in_class) {
    const char kind = rest_.size() > 1 ? rest_[1] : '\0';
    if (kind == 's') {
      set(2, kWhiteSpace, in_class);
    } else if (kind == 'S' && !in_class) {
      replace(2, fmt::format("[^{}]", kWhiteSpace));
    } else if (kind == 'd') {
      replace(2, R"(\p{Nd})");
    } else if (kind == 'p') {
      property(in_class);
    } else if (is_punctuation(kind) || kind == 'r' || kind == 'n' || kind == 't' || kind == 'f') {
      copy(2);
    } else {
      unsupported(2);
    }
  }

  void set(size_t bytes, std::string_view members, bool in_class) {
    replace(bytes, in_class ? std::string(members) : fmt::format("[{}]", members));
  }

  // General categories only: by a script's name the two mean different sets.
  void property(bool in_class) {
    const size_t length = length_through('}');
    if (rest_[2] != '{' || (length != 5 && length != 6) ||
        std::string_view("LMNPSZC").find(rest_[3]) == std::string_view::npos) {
      unsupported(length);
    }
    std::string members(rest_.substr(0, length));
    if (members == R"(\p{L})") members += kNewLetters;
    if (members == R"(\p{N})") members += kNewNumbers;
    set(length, members, in_class);
  }

  void character_class() {
    copy(rest_.starts_with("[^") ? 2 : 1);
    if (rest_.starts_with(']')) unsupported(1);
    while (!rest_.empty() && !rest_.starts_with(']')) {
      if (rest_.starts_with('[') || rest_.starts_with("&&")) unsupported(2);
      if (rest_.starts_with('\\')) {
        escape(true);
      } else {
        copy(1);
      }
    }
    copy(1);
  }

  void group() {
    if (rest_.starts_with("(?i:")) {
      caseless_group();
      return;
    }
    for (const std::string_view opener : {"(?:", "(?=", "(?!", "(?>", "(?<=", "(?<!"}) {
      if (!rest_.starts_with(opener)) continue;
      copy(opener.size());
      return;
    }
    if (rest_.starts_with("(?") || rest_.starts_with("(*")) unsupported(4);
    replace(1, "(?:");
  }

  // Only Oniguruma lets one character, such as a ligature, match two letters.
  void caseless_group() {
    const size_t length = length_through(')');
    std::string body(rest_.substr(4, length - 5));
    std::ranges::transform(body, body.begin(), [](unsigned char c) { return std::tolower(c); });
    if (body.find_first_not_of("abcdefghijklmnopqrstuvwxyz'|[]") != std::string::npos) unsupported(length);
    for (const char* pair : {"ss", "st", "ff", "fi", "fl"}) {
      if (body.find(pair) != std::string::npos) unsupported(length);
    }
    copy(length);
  }

  // A + or ? after one repeats it in Oniguruma, and changes its greed in PCRE2.
  void interval() {
    const size_t length = length_through('}');
    const std::string_view after = rest_.substr(length);
    if (rest_.find_first_not_of("0123456789,", 1) != length - 1 || std::isdigit(rest_[1]) == 0 ||
        after.starts_with('+') || after.starts_with('?')) {
      unsupported(length + 1);
    }
    copy(length);
  }

  std::string_view pattern_;
  std::string_view rest_;
  std::string out_;
};

}  // namespace

std::string translate_pattern(std::string_view pattern) { return PatternTranslator(pattern).translate(); }

std::string literal_pattern(std::string_view text) {
  std::string pattern;
  for (const char c : text) {
    if (is_punctuation(c)) pattern += '\\';
    pattern += c;
  }
  return pattern;
}

}  // namespace titan
