#include "torchtitan_cpp/data/json_record.h"

#include <simdjson.h>

#include <algorithm>
#include <charconv>
#include <optional>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/data/record_reader.h"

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
size_t copy_number(std::string_view text, bool keeps_value, std::string& out) {
  size_t length = text.starts_with('-') ? 1 : 0;
  const std::string_view digits = text.substr(length);
  if (digits.starts_with("NaN")) {
    length += 3;
  } else if (digits.starts_with("Infinity")) {
    length += 8;
  } else if (!digits.empty() && digits.front() >= '0' && digits.front() <= '9') {
    length = std::min(text.find_first_not_of("0123456789+-.eE"), text.size());
    out += keeps_value ? text.substr(0, length) : "0";
    return length;
  } else {
    return 0;
  }
  out += keeps_value ? "null" : "0";
  return length;
}

// Python writes, and reads back, three things that simdjson rejects: NaN and Infinity, integers beyond 64
// bits, and half a surrogate pair. A document needs no number's value, and tiktoken replaces such a half as
// we do.
std::string without_python_extensions(std::string_view line, bool keeps_numbers) {
  std::string out;
  bool in_string = false;
  while (!line.empty()) {
    size_t length = 0;
    if (!in_string) {
      length = copy_number(line, keeps_numbers, out);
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

[[noreturn]] void refuse_record(std::string_view record, simdjson::error_code error) {
  if (error == simdjson::SUCCESS) refuse(R"(each record must be a JSON object, such as {{"text": "..."}})");
  if (error == simdjson::UTF8_ERROR) refuse("this record is not UTF-8; convert the file with iconv");
  if (error == simdjson::DEPTH_ERROR) {
    refuse("this record is nested too deeply; the limit is {} levels", simdjson::DEFAULT_MAX_DEPTH - 1);
  }
  refuse("the record that starts `{:.30}` is not valid JSON: {}",
         record.substr(0, std::min<size_t>(record.find_first_of("\r\n"), 200)),
         simdjson::error_message(error));
}

// Of a name that occurs twice, the last counts, as in Python.
std::optional<simdjson::dom::element> member_of(simdjson::dom::object object, std::string_view name) {
  std::optional<simdjson::dom::element> found;
  for (const auto [key, value] : object) {
    if (key == name) found = value;
  }
  return found;
}

std::optional<simdjson::dom::element> field_of(simdjson::dom::object object, std::string_view path) {
  if (const auto whole = member_of(object, path)) return whole;
  const size_t dot = path.find('.');
  const auto parent = dot == std::string_view::npos ? std::nullopt : member_of(object, path.substr(0, dot));
  if (parent && parent->is_null()) return parent;
  if (!parent || parent->get(object) != simdjson::SUCCESS) return std::nullopt;
  return field_of(object, path.substr(dot + 1));
}

std::string list_fields(simdjson::dom::object object) {
  constexpr size_t kMostBytes = 400;
  std::string list;
  for (const auto [key, value] : object) {
    if (list.size() > kMostBytes) return list + ", ...";
    list += fmt::format("{}\"{:.80}\"", list.empty() ? "" : ", ", key);
  }
  return list.empty() ? "none" : list;
}

}  // namespace

std::optional<std::string> text_of_json_record(std::string_view record, std::string_view field) {
  thread_local simdjson::dom::parser parser;
  simdjson::dom::element root;
  simdjson::error_code error = parser.parse(record.data(), record.size()).get(root);
  if (error != simdjson::SUCCESS) {
    const std::string repaired = without_python_extensions(record, false);
    error = parser.parse(repaired.data(), repaired.size()).get(root);
  }
  if (error != simdjson::SUCCESS) refuse_record(record, error);
  std::optional<simdjson::dom::element> value = root;
  if (simdjson::dom::object object; root.get(object) == simdjson::SUCCESS) {
    value = field_of(object, field);
    if (!value) {
      throw MissingField(
          fmt::format("there is no \"{}\" field, only: {}; name the one that holds the document in "
                      "training.text_field. For fine-tuning records, see training.dataset_format",
                      field, list_fields(object)));
    }
  } else if (!root.is_string() && !root.is_null()) {
    refuse_record(record, error);
  }
  if (value->is_null()) return std::nullopt;
  std::string_view text;
  if (value->get(text) != simdjson::SUCCESS) {
    refuse("\"{}\" must be a string, but is {:.40}", field, simdjson::minify(*value));
  }
  return std::string(text);
}

std::string strict_json(std::string_view record) { return without_python_extensions(record, true); }

bool is_valid_utf8(std::string_view text) { return simdjson::validate_utf8(text.data(), text.size()); }

}  // namespace titan
