#include "torchtitan_cpp/data/json_line.h"

#include <simdjson.h>

#include <algorithm>
#include <charconv>

#include "torchtitan_cpp/base/error.h"

namespace titan {
namespace {

constexpr size_t kEscapeBytes = 6;  // \uXXXX

// Whether `text` starts with the escape of a UTF-16 unit from `first` up to `first` + 0x3FF.
bool starts_with_surrogate(std::string_view text, unsigned first) {
  if (text.size() < kEscapeBytes || !text.starts_with("\\u")) return false;
  unsigned unit = 0;
  std::from_chars(text.data() + 2, text.data() + kEscapeBytes, unit, 16);
  return (unit & ~0x3FFU) == first;
}

// Appends the escape that starts `text`, and returns its length. Half a surrogate pair becomes U+FFFD.
size_t copy_escape(std::string_view text, std::string& out) {
  const bool high = starts_with_surrogate(text, 0xD800);
  const bool pair = high && starts_with_surrogate(text.substr(kEscapeBytes), 0xDC00);
  if (!pair && (high || starts_with_surrogate(text, 0xDC00))) {
    out += "\\ufffd";
    return kEscapeBytes;
  }
  const std::string_view escape = text.substr(0, pair ? 2 * kEscapeBytes : 2);
  out += escape;
  return escape.size();
}

// Appends the number that starts `text` in a form that simdjson takes, and returns its length: 0 if there is
// none.
size_t copy_number(std::string_view text, std::string& out) {
  size_t length = text.starts_with('-') ? 1 : 0;
  const std::string_view digits = text.substr(length);
  if (digits.starts_with("NaN")) {
    length += 3;
  } else if (digits.starts_with("Infinity")) {
    length += 8;
  } else if (digits.find_first_of("0123456789") == 0) {
    length = std::min(text.find_first_not_of("0123456789+-.eE"), text.size());
  } else {
    return 0;
  }
  out += '0';
  return length;
}

// Python writes, and reads back, three things that simdjson rejects: NaN and Infinity, integers beyond 64
// bits, and half a surrogate pair. We need no number's value, and tiktoken replaces such a half as we do.
std::string without_python_extensions(std::string_view line) {
  std::string out;
  bool in_string = false;
  while (!line.empty()) {
    size_t length = 0;
    if (!in_string) {
      length = copy_number(line, out);
    } else if (line.front() == '\\') {
      length = copy_escape(line, out);
    }
    if (length == 0) {
      in_string = in_string != (line.front() == '"');
      out += line.front();
      length = 1;
    }
    line.remove_prefix(length);
  }
  return out;
}

[[noreturn]] void refuse_line(std::string_view line, simdjson::error_code error) {
  if (error == simdjson::UTF8_ERROR) refuse("this line is not UTF-8; convert the file with iconv");
  const std::string_view start = line.substr(line.find_first_not_of(" \t"));
  const bool opens_only = start.find_first_not_of("{ \t\r\n") == std::string_view::npos;
  if (start.starts_with('[') || opens_only) {
    refuse(
        "each line must be one whole JSON object; `jq -c '.[]'` turns an array into such lines, and `jq -c "
        ".` "
        "indented objects");
  }
  if (error == simdjson::SUCCESS) refuse(R"(each line must be a JSON object, such as {{"text": "..."}})");
  refuse("this line is not valid JSON: {}", simdjson::error_message(error));
}

}  // namespace

std::string text_of_json_line(std::string_view line) {
  thread_local simdjson::dom::parser parser;
  simdjson::dom::element root;
  simdjson::error_code error = parser.parse(line.data(), line.size()).get(root);
  if (error != simdjson::SUCCESS) {
    const std::string repaired = without_python_extensions(line);
    error = parser.parse(repaired.data(), repaired.size()).get(root);
  }
  simdjson::dom::object object;
  if (error != simdjson::SUCCESS || root.get(object) != simdjson::SUCCESS) refuse_line(line, error);

  simdjson::dom::element field;
  if (object["text"].get(field) != simdjson::SUCCESS) {
    std::string fields;
    for (const auto [key, value] : object) fields += fmt::format("{}\"{}\"", fields.empty() ? "" : ", ", key);
    refuse("there is no \"text\" field, only: {}; rename the one that holds the document",
           fields.empty() ? "none" : fields);
  }
  std::string_view text;
  if (field.get(text) != simdjson::SUCCESS) refuse("\"text\" must be a string");
  return std::string(text);
}

bool is_valid_utf8(std::string_view text) { return simdjson::validate_utf8(text.data(), text.size()); }

}  // namespace titan
