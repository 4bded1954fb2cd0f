// Text as Windows programs save it: UTF-16 or UTF-32, told by its byte-order mark.
#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace titan {

// Converts such text to UTF-8, a part at a time.
class WideTextDecoder {
 public:
  // Null unless a file that starts with `head` has such a mark.
  static std::unique_ptr<WideTextDecoder> create(std::string_view head);

  explicit WideTextDecoder(const char* encoding);

  // An empty part ends the text. Refuses with the reason, to which the caller adds the file.
  std::string decode(std::string_view part);

 private:
  const char* encoding_;
  std::shared_ptr<void> converter_;
  std::string pending_;  // the start of a character
};

// A whole file's content as UTF-8, without a byte-order mark. Refusals name `path`.
std::string decode_text(std::string_view content, std::string_view path);

}  // namespace titan
