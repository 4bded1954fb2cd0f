#include "torchtitan_cpp/tokenizers/sentencepiece.h"

#include <sentencepiece_processor.h>

#include <algorithm>
#include <functional>
#include <optional>
#include <unordered_set>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/utf8.h"
#include "torchtitan_cpp/tokenizers/bpe.h"
#include "torchtitan_cpp/tokenizers/byte_tokens.h"
#include "torchtitan_cpp/tokenizers/sentencepiece_model.h"

namespace titan {
namespace {

// The library merges characters that are not pieces too, and looks the results up among the special pieces
// first. Bpe agrees with it where neither can matter, as in every model that its trainer writes.
bool needs_only_its_own_pieces(const std::vector<std::string>& all,
                               const std::vector<std::string>& ordinary) {
  if (std::unordered_set<std::string_view>(all.begin(), all.end()).size() != all.size()) return false;
  const std::unordered_set<std::string_view> known(ordinary.begin(), ordinary.end());
  for (size_t id = 0; id < all.size(); ++id) {
    if (ordinary[id].empty() && bytes_of_characters(all[id], 1) == all[id].size()) return false;
    for (std::string_view rest = ordinary[id]; !rest.empty();) {
      const std::string_view character = rest.substr(0, bytes_of_characters(rest, 1));
      if (!known.contains(character)) return false;
      rest.remove_prefix(character.size());
    }
  }
  return true;
}

// Equal scores get equal ranks.
std::vector<int32_t> ranks_by_score(const SentencePieceBpe& model) {
  std::vector<float> scores;
  scores.reserve(model.pieces.size());
  for (const SentencePieceBpe::Piece& piece : model.pieces) scores.push_back(piece.score);
  std::ranges::sort(scores, std::greater());
  std::vector<int32_t> ranks;
  ranks.reserve(scores.size());
  for (const SentencePieceBpe::Piece& piece : model.pieces) {
    ranks.push_back(
        static_cast<int32_t>(std::ranges::lower_bound(scores, piece.score, std::greater()) - scores.begin()));
  }
  return ranks;
}

class SentencePiece final : public Tokenizer {
 public:
  bool load(std::string_view content) {
    if (!processor_.LoadFromSerializedProto(content).ok()) return false;
    const std::optional<SentencePieceBpe> model = read_plain_bpe(content);
    if (model && std::ssize(model->pieces) == vocab_size()) take_over_encoding(*model);
    if (!processor_.IsByte(processor_.PieceToId(fallback_token(0)))) {
      if (!with_bytes_.emplace().LoadFromSerializedProto(with_byte_fallback(content)).ok())
        with_bytes_.reset();
    }
    SpecialTokens special;
    for (int id = 0; id < vocab_size(); ++id) {
      if (processor_.IsControl(id) || processor_.IsUnknown(id)) special[id] = processor_.IdToPiece(id);
    }
    set_special_tokens(std::move(special));
    return true;
  }

  int64_t vocab_size() const override { return processor_.GetPieceSize(); }
  int32_t bos() const override { return processor_.bos_id(); }
  int32_t eos() const override { return processor_.eos_id(); }
  std::string_view kind() const override { return "SentencePiece"; }

  std::vector<int32_t> encode(std::string_view text) const override {
    if (!bpe_) return encode_by_library(text);
    std::vector<int32_t> ids;
    if (!text.empty()) bpe_->encode(prefix_ + replace_all(text, " ", kSpaceMark), ids);
    return ids;
  }

  std::string decode(std::span<const int32_t> ids) const override {
    std::vector<int32_t> known(ids.begin(), ids.end());
    std::erase_if(known, [&](int32_t id) { return id < 0 || id >= vocab_size(); });
    std::string text;
    const auto status = processor_.Decode(known, &text);
    if (!status.ok()) refuse("the SentencePiece model cannot decode a text: {}", status.ToString());
    return text;
  }

  std::vector<std::string> pieces() const override {
    std::vector<std::string> all(vocab_size());
    for (int id = 0; id < vocab_size(); ++id) all[id] = processor_.IdToPiece(id);
    return all;
  }

 private:
  // The library makes one unknown piece of a run of unknown characters, in quadratic time. So it is asked for
  // their bytes, and the run is joined here.
  std::vector<int32_t> encode_by_library(std::string_view text) const {
    std::vector<int32_t> ids;
    const auto status = (with_bytes_ ? *with_bytes_ : processor_).Encode(text, &ids);
    if (!status.ok()) refuse("the SentencePiece model cannot encode a text: {}", status.ToString());
    const auto is_added = [size = vocab_size()](int32_t id) { return id >= size; };
    const auto repeats =
        std::ranges::unique(ids, [&](int32_t a, int32_t b) { return is_added(a) && is_added(b); });
    ids.erase(repeats.begin(), repeats.end());
    std::ranges::replace_if(ids, is_added, processor_.unk_id());
    return ids;
  }

  // The library merges over a whole text at once, which is many times slower than a word at a time.
  void take_over_encoding(const SentencePieceBpe& model) {
    Bpe::Definition bpe{.tokens = pieces(), .starts_from_bytes = false};
    for (int id = 0; id < vocab_size(); ++id) {
      if (model.pieces[id].is_special || processor_.IsByte(id)) bpe.tokens[id].clear();
    }
    if (!needs_only_its_own_pieces(pieces(), bpe.tokens)) return;
    for (int byte = 0; byte < 256; ++byte)
      bpe.fallback_bytes[byte] = processor_.PieceToId(fallback_token(byte));
    bpe.merges = Bpe::implied_merges(bpe.tokens, ranks_by_score(model));
    bpe_.emplace(std::move(bpe));
    if (model.adds_leading_space) prefix_ = kSpaceMark;
  }

  sentencepiece::SentencePieceProcessor processor_;
  std::optional<sentencepiece::SentencePieceProcessor> with_bytes_;  // for a model that has none
  std::optional<Bpe> bpe_;
  std::string prefix_;
};

}  // namespace

std::unique_ptr<Tokenizer> try_load_sentencepiece(const std::string& path, std::string_view content) {
  auto tokenizer = std::make_unique<SentencePiece>();
  if (!tokenizer->load(content)) return nullptr;
  if (tokenizer->eos() < 0) refuse("{} defines no EOS token", path);
  if (!has_all_sections(content)) refuse("{} is a SentencePiece model that is cut short", path);
  return tokenizer;
}

}  // namespace titan
