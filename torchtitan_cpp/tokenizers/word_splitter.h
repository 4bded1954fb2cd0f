// Cutting text, by a regular expression, into the words within which symbols may merge.
#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace titan {

inline constexpr std::string_view kLlama3Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*)"
    R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// "14.0.0": the edition of Unicode that PCRE2 knows.
std::string unicode_version();

// Safe to use from several threads at once.
class WordSplitter {
 public:
  // `pattern` is in the tokenizers library's dialect; see translate_pattern(). The words are its matches, and
  // with `keeps_gaps` the text between them too.
  explicit WordSplitter(std::string_view pattern, bool keeps_gaps = true);

  // Calls take(word) for each word of `text`, which must be valid UTF-8. No word is empty.
  template <typename Take>
  void split(std::string_view text, const Take& take) const {
    for (size_t at = 0; at < text.size();) {
      const Match match = find(text, at);
      if (keeps_gaps_ && match.begin > at) take(text.substr(at, match.begin - at));
      if (match.end > match.begin) take(text.substr(match.begin, match.end - match.begin));
      at = match.end;
    }
  }

 private:
  struct Match {
    size_t begin;
    size_t end;
  };
  struct Compiled;

  // Both are the text's size if there is none.
  Match find(std::string_view text, size_t from) const;

  std::shared_ptr<const Compiled> compiled_;
  bool keeps_gaps_;
};

}  // namespace titan
