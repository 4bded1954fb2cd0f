// Llama 3's cutting of text into the words within which bytes may merge.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

struct pcre2_real_code_8;

namespace titan {

// "14.0.0": the edition of Unicode by which PCRE2 tells letters and digits.
std::string unicode_version();

// Safe to use from several threads at once.
class WordSplitter {
 public:
  WordSplitter();

  // The words tile `text`, which must be valid UTF-8. As in torchtitan, a run of spaces or of other
  // characters is first cut after every 25,000 characters.
  std::vector<std::string_view> split(std::string_view text) const;

 private:
  std::unique_ptr<pcre2_real_code_8, void (*)(pcre2_real_code_8*)> pattern_;
};

}  // namespace titan
