// Byte-pair encoding, which all three kinds of tokenizer file come down to.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace titan {

inline constexpr int32_t kNoToken = -1;

// U+2581, which SentencePiece writes for a space.
inline constexpr std::string_view kSpaceMark = "\xE2\x96\x81";

// Safe to use from several threads at once.
class Bpe {
 public:
  struct Merge {
    int32_t left;
    int32_t right;
    int32_t merged;
    int32_t rank;  // the lowest goes first, and among equals the leftmost
  };

  struct Definition {
    std::vector<std::string> tokens;  // by id, each as the text that it matches; empty if it matches none
    std::vector<Merge> merges;        // of two for one pair, the later counts
    bool starts_from_bytes = true;    // else from characters
    bool takes_whole_words = false;   // a word that is a token is that token, even if no merges lead there

    // A character with no token becomes the tokens of its bytes, else `unknown`, else nothing.
    std::vector<int32_t> fallback_bytes = std::vector<int32_t>(256, kNoToken);
    int32_t unknown = kNoToken;
    bool fuses_unknown = false;  // one for a whole run
  };

  // The merges of a vocabulary in which any two tokens that spell a third may join, at the third's rank.
  static std::vector<Merge> implied_merges(const std::vector<std::string>& tokens,
                                           const std::vector<int32_t>& ranks);

  explicit Bpe(Definition definition);
  ~Bpe();

  const std::vector<std::string>& tokens() const { return definition_.tokens; }

  // Appends the ids of `word`, in O(n log n) for n bytes.
  void encode(std::string_view word, std::vector<int32_t>& ids) const;

 private:
  struct Tables;

  bool merges_stay_within_words() const;
  void forget_unreachable_words();
  void encode_word(std::string_view word, std::vector<int32_t>& ids) const;
  void append_symbols(std::string_view word, std::vector<int32_t>& ids) const;
  bool append_fallback(std::string_view symbol, std::vector<int32_t>& ids) const;

  Definition definition_;  // without its merges
  std::unique_ptr<Tables> tables_;
  std::array<int32_t, 256> token_of_byte_{};
  bool cuts_before_space_marks_ = false;
};

}  // namespace titan
