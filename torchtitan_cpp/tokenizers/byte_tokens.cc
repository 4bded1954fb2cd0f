#include "torchtitan_cpp/tokenizers/byte_tokens.h"

#include <fmt/core.h>

#include <array>
#include <cstdint>

#include "torchtitan_cpp/base/utf8.h"

namespace titan {
namespace {

struct Alphabet {
  std::array<uint32_t, 256> character_of_byte{};
  std::array<int, 512> byte_of_character{};  // -1 for none
};

constexpr Alphabet kAlphabet = [] {
  Alphabet alphabet;
  alphabet.byte_of_character.fill(-1);
  uint32_t spare = 0x100;
  for (int byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    const uint32_t character = printable ? byte : spare++;
    alphabet.character_of_byte[byte] = character;
    alphabet.byte_of_character[character] = byte;
  }
  return alphabet;
}();

}  // namespace

std::string spell_bytes(std::string_view bytes) {
  std::string spelling;
  for (const char byte : bytes) {
    const uint32_t character = kAlphabet.character_of_byte[static_cast<unsigned char>(byte)];
    if (character >= 0x80) spelling += static_cast<char>(0xC0U | (character >> 6U));
    spelling += static_cast<char>(character < 0x80 ? character : 0x80U | (character & 0x3FU));
  }
  return spelling;
}

std::optional<std::string> spelled_bytes(std::string_view spelling) {
  std::string bytes;
  for (size_t at = 0; at < spelling.size();) {
    const char32_t character = next_character(spelling, at);
    const int byte =
        character < kAlphabet.byte_of_character.size() ? kAlphabet.byte_of_character[character] : -1;
    if (byte < 0) return std::nullopt;
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

std::string fallback_token(int byte) { return fmt::format("<0x{:02X}>", byte); }

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  result.reserve(text.size());
  for (size_t at = 0; (at = text.find(from)) != std::string_view::npos;
       text.remove_prefix(at + from.size())) {
    result.append(text.substr(0, at)).append(to);
  }
  result.append(text);
  return result;
}

}  // namespace titan
