#include "torchtitan_cpp/tokenizers/tokenizer.h"

#include <xxhash.h>

#include <algorithm>
#include <filesystem>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/files.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/base/utf8.h"
#include "torchtitan_cpp/tokenizers/sentencepiece.h"
#include "torchtitan_cpp/tokenizers/tiktoken.h"
#include "torchtitan_cpp/tokenizers/word_splitter.h"

namespace titan {
namespace {

namespace fs = std::filesystem;

class ByteTokenizer final : public Tokenizer {
 public:
  // Padded, so that the embedding table suits matrix kernels and splits evenly.
  int64_t vocab_size() const override { return round_up(kEos + 1, 16); }
  int32_t bos() const override { return kBos; }
  int32_t eos() const override { return kEos; }
  std::string_view kind() const override { return "bytes"; }

  std::vector<int32_t> encode(std::string_view text) const override {
    std::vector<int32_t> ids(text.size());
    std::ranges::transform(text, ids.begin(), [](char byte) { return static_cast<unsigned char>(byte); });
    return ids;
  }

  std::string decode(std::span<const int32_t> ids) const override {
    std::string text;
    for (const int32_t id : ids) {
      if (id >= 0 && id < kBos) text += static_cast<char>(id);
    }
    return text;
  }

  std::vector<std::string> pieces() const override {
    std::vector<std::string> bytes(kBos);
    for (int32_t id = 0; id < kBos; ++id) bytes[id] = static_cast<char>(id);
    return bytes;
  }

 private:
  static constexpr int32_t kBos = 256;
  static constexpr int32_t kEos = 257;
};

std::string file_in_folder(const fs::path& folder) {
  // Hugging Face's Llama 3 folders keep the tiktoken file under original/.
  for (const char* name : {"tokenizer.model", "original/tokenizer.model", "tokenizer.json"}) {
    std::error_code ignored;
    if (fs::exists(folder / name, ignored)) return folder / name;
  }
  refuse("the folder {} has no tokenizer.model", folder.string());
}

std::unique_ptr<Tokenizer> load_file(const std::string& path) {
  const MappedFile file(path);
  std::string_view content = file.bytes();
  if (content.starts_with(kByteOrderMark)) content.remove_prefix(kByteOrderMark.size());
  if (looks_like_tiktoken(content)) return load_tiktoken(path, content);
  if (content.starts_with('{')) {
    refuse(
        "{} is JSON, and a Hugging Face tokenizer.json cannot be read yet; give the model's tokenizer.model",
        path);
  }
  if (content.starts_with("version https://git-lfs")) {
    refuse("{} is a Git LFS pointer, not the tokenizer; run `git lfs pull` in its folder", path);
  }
  if (std::unique_ptr<Tokenizer> tokenizer = try_load_sentencepiece(path, content)) return tokenizer;
  refuse("{} is neither a tiktoken file nor a SentencePiece model", path);
}

uint64_t fingerprint_of(const Tokenizer& tokenizer, std::string_view content) {
  constexpr int kRevision = 1;  // raise it when a change to this folder changes any ids
  const std::string identity = fmt::format("{} {} {} {} {}", kRevision, tokenizer.kind(), tokenizer.bos(),
                                           tokenizer.eos(), unicode_version());
  return XXH3_64bits_withSeed(content.data(), content.size(), XXH3_64bits(identity.data(), identity.size()));
}

}  // namespace

Tokenizer::Cut Tokenizer::find_cut(std::string_view head) const {
  static_assert(4 * kCharactersPerCall < kCutWindow, "a character takes up to four bytes");
  const size_t end = bytes_of_characters(head, kCharactersPerCall);
  return {end, end};
}

std::string tokenizer_file(const std::string& path) {
  return fs::is_directory(path) ? file_in_folder(path) : path;
}

std::unique_ptr<Tokenizer> load_tokenizer(const std::string& path) {
  if (path.empty()) {
    std::unique_ptr<Tokenizer> bytes = std::make_unique<ByteTokenizer>();
    bytes->fingerprint_ = fingerprint_of(*bytes, "");
    return bytes;
  }
  std::error_code error;
  static_cast<void>(fs::status(path, error));
  if (error) {
    refuse(
        "model.tokenizer_path: cannot open {}: {}; give a tokenizer.model, or --model.tokenizer_path= for "
        "the "
        "built-in byte tokenizer",
        path, error.message());
  }
  try {
    const std::string file = tokenizer_file(path);
    std::unique_ptr<Tokenizer> tokenizer = load_file(file);
    tokenizer->fingerprint_ = fingerprint_of(*tokenizer, MappedFile(file).bytes());
    return tokenizer;
  } catch (const Refusal& refusal) {
    refuse("model.tokenizer_path: {}", refusal.what());
  }
}

}  // namespace titan
