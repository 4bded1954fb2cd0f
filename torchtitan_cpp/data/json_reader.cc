#include <utility>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/data/text_reader.h"

namespace titan {
namespace {

constexpr std::string_view kJsonSpace = " \t\r\n";

// Finds where an object or a string ends, by its brackets and quotes alone. Whether it is valid is for the
// parser to say.
class ValueScanner {
 public:
  // `text` begins with the value, and grows from call to call. Returns its length, or npos.
  size_t find_end(std::string_view text) {
    for (; at_ < text.size(); ++at_) {
      const char c = text[at_];
      if (in_string_) {
        if (c == '\n') refuse("this record is not valid JSON: a string is not closed on its line");
        if (c == '\\') ++at_;
        in_string_ = c != '"';
        if (!in_string_ && depth_ == 0) return at_ + 1;
      } else if (c == '"') {
        in_string_ = true;
      } else if (c == '{' || c == '[') {
        ++depth_;
      } else if ((c == '}' || c == ']') && --depth_ == 0) {
        return at_ + 1;
      }
    }
    return std::string_view::npos;
  }

 private:
  size_t at_ = 0;
  int64_t depth_ = 0;
  bool in_string_ = false;
};

class JsonReader final : public TextReader {
 public:
  using TextReader::TextReader;

 private:
  enum class Framing : uint8_t { kLines, kArray, kObjects };

  // Lines are found several times faster than objects, and one that is broken cannot swallow the next.
  void start() override {
    const char first = skip_space();
    if (first == '[') {
      framing_ = Framing::kArray;
      consume("[");
    } else if (first == '{' && !starts_with_whole_line()) {
      framing_ = Framing::kObjects;
    }
  }

  // Not if the first object is indented over several lines, or the lines end in a lone CR.
  bool starts_with_whole_line() {
    size_t end = kNowhere;
    const std::string_view head = peek_until(
        [&](std::string_view text, size_t from) { return end = text.find_first_of("\r\n", from); });
    const std::string_view text = head.substr(0, end);
    const char last = text[text.find_last_not_of(kJsonSpace)];
    if (last == '{' || last == ',' || last == '[') return false;
    if (end == kNowhere) return true;
    const std::string_view line_end = peek(end + 2).substr(end);
    return line_end != "\r{" && line_end != "\r\r";
  }

  // Returns the next byte, or 0 at the end. Files that were joined with cat have marks on later lines too.
  char skip_space() {
    while (true) {
      const std::string_view next = peek(1);
      at_end_ = next.empty();
      if (at_end_) return 0;
      const char c = next.front();
      if (kJsonSpace.find(c) != kNowhere) {
        consume(next);
      } else if (!skip_byte_order_mark()) {
        return c;
      }
    }
  }

  Record take(std::string_view bytes) {
    Record record{std::string(bytes), line()};
    consume(bytes);
    return record;
  }

  Record next_line() {
    size_t end = kNowhere;
    const std::string_view text =
        peek_until([&](std::string_view more, size_t from) { return end = more.find('\n', from); });
    return take(text.substr(0, end));
  }

  Record next_value() {
    const char first = skip_space();
    if (framing_ == Framing::kArray && peek(4) == "null") return take(peek(4));
    if (first != '{' && (first != '"' || framing_ != Framing::kArray)) {
      if (at_end_) refuse("the file ends inside its array; is it cut short?");
      refuse(R"(each record must be a JSON object, such as {{"text": "..."}}, but here is `{:.20}`)",
             peek(20).substr(0, peek(20).find_first_of("\r\n")));
    }
    ValueScanner scanner;
    size_t end = kNowhere;
    const std::string_view text =
        peek_until([&](std::string_view more, size_t) { return end = scanner.find_end(more); });
    if (end == kNowhere) refuse("the file ends inside this record; is it cut short?");
    return take(text.substr(0, end));
  }

  std::optional<Record> next_in_array() {
    const char next = skip_space();
    if (next == ']') {
      consume("]");
      skip_space();
      if (!at_end_)
        refuse("there is more after the array's end; a file holds one array, or an object per line");
      framing_ = Framing::kLines;  // of which there are none
      return std::nullopt;
    }
    if (std::exchange(has_elements_, true) && !at_end_) {
      if (next != ',') refuse("this is not valid JSON: a comma or ] must follow each record of the array");
      consume(",");
      if (skip_space() == ']') refuse("this is not valid JSON: a comma follows the array's last record");
    }
    return next_value();
  }

  std::optional<Record> next_record() override {
    if (framing_ == Framing::kArray) return next_in_array();
    skip_space();
    if (at_end_) return std::nullopt;
    return framing_ == Framing::kLines ? next_line() : next_value();
  }

  Framing framing_ = Framing::kLines;
  bool at_end_ = false;
  bool has_elements_ = false;
};

}  // namespace

std::unique_ptr<RecordReader> open_json(const std::string& path) {
  return std::make_unique<JsonReader>(path);
}

}  // namespace titan
