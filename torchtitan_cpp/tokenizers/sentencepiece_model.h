// What the SentencePiece library does not tell about a model: whether plain BPE can stand in for it.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace titan {

struct SentencePieceBpe {
  struct Piece {
    float score = 0;          // of two merges, that which makes the piece with the higher score comes first
    bool is_special = false;  // such as <s> or <unk>
  };
  std::vector<Piece> pieces;  // by id
  bool adds_leading_space = true;
};

// The library takes a file that ends after any piece for a smaller model with default settings.
bool has_all_sections(std::string_view model);

// The same model with 256 more pieces, to which it falls back where it gave the unknown piece.
std::string with_byte_fallback(std::string_view model);

// Of a valid model file. Empty unless it is like Llama 2's: BPE that falls back to bytes, with no rules for
// normalising and no user-defined pieces.
std::optional<SentencePieceBpe> read_plain_bpe(std::string_view model);

}  // namespace titan
