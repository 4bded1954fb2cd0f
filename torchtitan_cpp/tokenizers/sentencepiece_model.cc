#include "torchtitan_cpp/tokenizers/sentencepiece_model.h"

#include <cmath>
#include <cstring>
#include <map>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/protobuf.h"
#include "torchtitan_cpp/tokenizers/byte_tokens.h"

namespace titan {
namespace {

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kSized = 2, kFixed32 = 5 };

// A protocol buffer's fields, by number.
class Message {
 public:
  explicit Message(std::string_view bytes) {
    while (!bytes.empty()) {
      const uint64_t key = take_varint(bytes);
      const uint64_t type = key % 8;
      if (type == kVarint) {
        numbers_[key / 8] = take_varint(bytes);
        continue;
      }
      uint64_t size = type == kFixed32 ? 4 : 8;
      if (type == kSized) size = take_varint(bytes);
      if (size > bytes.size()) refuse("the SentencePiece model is damaged");
      blobs_[key / 8].push_back(bytes.substr(0, size));
      bytes.remove_prefix(size);
    }
  }

  uint64_t number(uint64_t field, uint64_t otherwise) const {
    return numbers_.contains(field) ? numbers_.at(field) : otherwise;
  }
  std::vector<std::string_view> blobs(uint64_t field) const {
    return blobs_.contains(field) ? blobs_.at(field) : std::vector<std::string_view>();
  }
  std::string_view blob(uint64_t field) const {
    return blobs_.contains(field) ? blobs_.at(field).back() : "";
  }

 private:
  static uint64_t take_varint(std::string_view& bytes) {
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
      const uint64_t byte = static_cast<unsigned char>(bytes.front());
      bytes.remove_prefix(1);
      value |= (byte & 0x7FU) << shift;
      if (byte < 0x80) break;
    }
    return value;
  }

  std::map<uint64_t, uint64_t> numbers_;
  std::map<uint64_t, std::vector<std::string_view>> blobs_;
};

// The numbers in sentencepiece_model.proto.
enum ModelField : uint8_t { kPieces = 1, kTrainerSpec = 2, kNormalizerSpec = 3 };
enum TrainerField : uint8_t { kModelType = 3, kWhitespaceAsSuffix = 24, kByteFallback = 35 };
enum NormalizerField : uint8_t { kRules = 2, kAddDummyPrefix, kRemoveExtraWhitespace, kEscapeWhitespace };
enum PieceField : uint8_t { kText = 1, kScore = 2, kPieceType = 3 };
enum ModelType : uint8_t { kUnigram = 1, kBpe };
enum PieceType : uint8_t {
  kNormalPiece = 1,
  kUnknownPiece,
  kControlPiece,
  kUserDefinedPiece,
  kUnusedPiece,
  kBytePiece
};

}  // namespace

bool has_all_sections(std::string_view model) {
  const Message message(model);
  return !message.blobs(kTrainerSpec).empty() && !message.blobs(kNormalizerSpec).empty();
}

// Fields that follow a message are merged into it.
std::string with_byte_fallback(std::string_view model) {
  std::string extended(model);
  for (int byte = 0; byte < 256; ++byte) {
    extended += proto_field(
        kPieces, proto_field(kText, fallback_token(byte)) + proto_field(kPieceType, uint64_t{kBytePiece}));
  }
  return extended + proto_field(kTrainerSpec, proto_field(kByteFallback, uint64_t{1}));
}

std::optional<SentencePieceBpe> read_plain_bpe(std::string_view model) {
  const Message message(model);
  const Message trainer(message.blob(kTrainerSpec));
  const Message normalizer(message.blob(kNormalizerSpec));
  if (trainer.number(kModelType, kUnigram) != kBpe || trainer.number(kByteFallback, 0) == 0 ||
      trainer.number(kWhitespaceAsSuffix, 0) != 0 || !normalizer.blob(kRules).empty() ||
      normalizer.number(kRemoveExtraWhitespace, 1) != 0 || normalizer.number(kEscapeWhitespace, 1) == 0) {
    return std::nullopt;
  }
  SentencePieceBpe bpe{.adds_leading_space = normalizer.number(kAddDummyPrefix, 1) != 0};
  for (const std::string_view bytes : message.blobs(kPieces)) {
    const Message piece(bytes);
    const uint64_t type = piece.number(kPieceType, kNormalPiece);
    if (type == kUserDefinedPiece || type == kUnusedPiece) return std::nullopt;
    float score = 0;
    if (piece.blob(kScore).size() == sizeof(score))
      std::memcpy(&score, piece.blob(kScore).data(), sizeof(score));
    if (std::isnan(score)) return std::nullopt;
    bpe.pieces.push_back({score, type == kUnknownPiece || type == kControlPiece});
  }
  return bpe;
}

}  // namespace titan
