#include "torchtitan_cpp/tokenizers/sentencepiece.h"

#include <sentencepiece_processor.h>

#include "torchtitan_cpp/base/error.h"

namespace titan {
namespace {

class SentencePiece final : public Tokenizer {
 public:
  bool load(std::string_view content) { return processor_.LoadFromSerializedProto(content).ok(); }

  int64_t vocab_size() const override { return processor_.GetPieceSize(); }
  int32_t bos() const override { return processor_.bos_id(); }
  int32_t eos() const override { return processor_.eos_id(); }
  std::string_view kind() const override { return "SentencePiece"; }

  std::vector<int32_t> encode(std::string_view text) const override {
    std::vector<int32_t> ids;
    const auto status = processor_.Encode(text, &ids);
    if (!status.ok()) fail("SentencePiece cannot encode a text: {}", status.ToString());
    return ids;
  }

  std::string decode(std::span<const int32_t> ids) const override {
    std::vector<int32_t> known(ids.begin(), ids.end());
    std::erase_if(known, [&](int32_t id) { return id < 0 || id >= vocab_size(); });
    return processor_.DecodeIds(known);
  }

  std::vector<std::string> pieces() const override {
    std::vector<std::string> all(vocab_size());
    for (int id = 0; id < vocab_size(); ++id) all[id] = processor_.IdToPiece(id);
    return all;
  }

  // No piece spans two words, so a cut at the lone space between two changes nothing. Most models put a space
  // before every text, which then stands for the one at the cut. Text without such a space is cut anywhere.
  Cut find_cut(std::string_view head) const override {
    constexpr size_t kLeastBytes = size_t{1} << 16;
    for (size_t at = head.find(' ', kLeastBytes); at < head.size() - 1; at = head.find(' ', at + 1)) {
      if (head[at - 1] != ' ' && head[at + 1] != ' ') return {at, adds_leading_space() ? at + 1 : at};
    }
    return Tokenizer::find_cut(head);
  }

 private:
  bool adds_leading_space() const {
    std::vector<int32_t> twice = encode("a");
    const std::vector<int32_t> once = twice;
    twice.insert(twice.end(), once.begin(), once.end());
    return twice == encode("a a");
  }

  sentencepiece::SentencePieceProcessor processor_;
};

}  // namespace

std::unique_ptr<Tokenizer> try_load_sentencepiece(const std::string& path, std::string_view content) {
  auto tokenizer = std::make_unique<SentencePiece>();
  if (!tokenizer->load(content)) return nullptr;
  if (tokenizer->bos() < 0 || tokenizer->eos() < 0) refuse("{} defines no BOS or no EOS token", path);
  return tokenizer;
}

}  // namespace titan
