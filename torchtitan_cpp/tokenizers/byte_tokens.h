// How vocabularies write what is not printable text.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace titan {

// Byte-level BPE spells each byte as a character: a printable one as itself, and the others from U+0100 on.
std::string spell_bytes(std::string_view bytes);

// Empty if `spelling`, which is valid UTF-8, has a character that stands for no byte.
std::optional<std::string> spelled_bytes(std::string_view spelling);

// "<0x0A>": the token that SentencePiece's kind falls back to for a byte.
std::string fallback_token(int byte);

// `from` is not empty.
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

}  // namespace titan
