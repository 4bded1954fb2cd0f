#include "torchtitan_cpp/tokenizers/pipeline.h"

#include <algorithm>
#include <span>

#include "torchtitan_cpp/tokenizers/byte_tokens.h"
#include "torchtitan_cpp/tokenizers/nfc.h"

namespace titan {
namespace {

// Appends the ids of the added tokens, and calls encode(piece, starts_text) for the text between them.
template <typename Encode>
void encode_around(const AddedTokens& tokens, std::span<const int32_t> markers, std::string_view text,
                   bool starts_text, std::vector<int32_t>& ids, const Encode& encode) {
  for (size_t at = 0; at < text.size();) {
    const AddedTokens::Found found = tokens.find(text, at, markers);
    if (found.begin > at) encode(text.substr(at, found.begin - at), starts_text && at == 0);
    if (found.id != kNoToken) ids.push_back(found.id);
    at = found.end;
  }
}

void encode_piece(std::span<const TextPipeline::PreTokenizer> steps, const Bpe& bpe, std::string_view piece,
                  bool starts_text, std::vector<int32_t>& ids) {
  if (steps.empty()) {
    bpe.encode(piece, ids);
    return;
  }
  const TextPipeline::PreTokenizer& step = steps.front();
  std::string rewritten;
  if (step.marks_spaces) piece = rewritten = replace_all(piece, " ", kSpaceMark);
  if (!piece.starts_with(step.prefix) && (starts_text || !step.prefixes_only_first)) {
    piece = rewritten = step.prefix + std::string(piece);
  }
  if (!step.splitter) {
    encode_piece(steps.subspan(1), bpe, piece, starts_text, ids);
  } else if (steps.size() == 1) {
    step.splitter->split(piece, [&](std::string_view word) { bpe.encode(word, ids); });
  } else {
    step.splitter->split(piece, [&](std::string_view word) {
      encode_piece(steps.subspan(1), bpe, word, starts_text && word.begin() == piece.begin(), ids);
    });
  }
}

}  // namespace

std::string TextPipeline::normalize(std::string_view text) const {
  std::string result(text);
  for (const auto& [kind, from, to] : normalizers) {
    if (kind == Normalizer::kPrepend) result.insert(0, to);
    if (kind == Normalizer::kReplace) result = replace_all(result, from, to);
    if (kind == Normalizer::kNfc) result = to_nfc(result);
  }
  return result;
}

bool TextPipeline::adds_leading_space() const {
  return std::ranges::any_of(normalizers,
                             [](const Normalizer& step) { return step.kind == Normalizer::kPrepend; }) ||
         std::ranges::any_of(pre_tokenizers, [](const PreTokenizer& step) { return !step.prefix.empty(); });
}

std::vector<int32_t> TextPipeline::encode(std::string_view text, const Bpe& bpe,
                                          std::span<const int32_t> markers) const {
  std::vector<int32_t> ids;
  encode_around(raw_tokens, markers, text, true, ids, [&](std::string_view part, bool part_starts_text) {
    std::string normalized;
    if (!normalizers.empty()) part = normalized = normalize(part);
    encode_around(normalized_tokens, markers, part, part_starts_text, ids,
                  [&](std::string_view piece, bool starts_text) {
                    encode_piece(pre_tokenizers, bpe, piece, starts_text, ids);
                  });
  });
  return ids;
}

}  // namespace titan
