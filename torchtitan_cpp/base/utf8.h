// Walking text that is known to be valid UTF-8.
#pragma once

#include <bit>
#include <string_view>

namespace titan {

inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

constexpr bool is_continuation_byte(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80U; }

// The character at `at`, which moves past it.
constexpr char32_t next_character(std::string_view text, size_t& at) {
  const auto lead = static_cast<unsigned char>(text[at++]);
  const int length = std::countl_one(lead);
  char32_t character = lead & (0x7FU >> length);
  for (int i = 1; i < length; ++i)
    character = (character << 6U) | (static_cast<unsigned char>(text[at++]) & 0x3FU);
  return character;
}

// Unicode's White_Space.
constexpr bool is_white_space(char32_t c) {
  if (c < 0x80) return (c >= '\t' && c <= '\r') || c == ' ';
  return c == 0x85 || c == 0xA0 || c == 0x1680 || (c >= 0x2000 && c <= 0x200A) || c == 0x2028 ||
         c == 0x2029 || c == 0x202F || c == 0x205F || c == 0x3000;
}

// The bytes that the first `count` characters take, or all of them if there are fewer.
constexpr size_t bytes_of_characters(std::string_view text, size_t count) {
  if (text.size() <= count) return text.size();
  for (size_t at = 0; at < text.size(); ++at) {
    if (!is_continuation_byte(text[at]) && count-- == 0) return at;
  }
  return text.size();
}

}  // namespace titan
