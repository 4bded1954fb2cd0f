// Reading and writing JSON.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/text_encoding.h"

namespace titan {

using Json = nlohmann::json;
using OrderedJson = nlohmann::ordered_json;  // keeps the order in which members were added

// The library parses any depth, but copies and prints by recursion.
inline void refuse_deep_json(std::string_view text, std::string_view path) {
  constexpr int kDeepest = 32;
  int depth = 0;
  bool in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '\\') ++at;
    if (c == '"') in_string = !in_string;
    if (in_string) continue;
    if (c == ']' || c == '}') --depth;
    if ((c == '[' || c == '{') && ++depth > kDeepest)
      refuse("{} is nested more than {} deep", path, kDeepest);
  }
}

// Refuses anything but an object, naming `path`.
inline Json parse_json_object(std::string_view content, std::string_view path) {
  if (content.starts_with("version https://git-lfs")) {
    refuse("{} is a Git LFS pointer; run `git lfs pull` in its folder", path);
  }
  const std::string text = decode_text(content, path);
  refuse_deep_json(text, path);
  try {
    Json json = Json::parse(text);
    if (!json.is_object()) refuse("{} is not a JSON object", path);
    return json;
  } catch (const Json::exception& error) {
    refuse("{} is not valid JSON: {}", path, error.what());
  }
}

// Bytes that are not UTF-8, as in some paths, become U+FFFD. An indent of -1 gives one line.
template <typename Value = Json>
std::string format_json(const Value& json, int indent = 2) {
  return json.dump(indent, ' ', false, Value::error_handler_t::replace);
}

// One line, without its end, and spaced as Python does it.
inline std::string format_json_line(const OrderedJson& json) {
  std::string line;
  for (const char c : format_json(json, 0)) {
    if (c != '\n') {
      line += c;
    } else if (line.ends_with(',')) {
      line += ' ';
    }
  }
  return line;
}

}  // namespace titan
