#include "torchtitan_cpp/tokenizers/tokenizer.h"

#include <simdjson.h>
#include <xxhash.h>

#include <algorithm>
#include <filesystem>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/files.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/base/utf8.h"
#include "torchtitan_cpp/tokenizers/sentencepiece.h"
#include "torchtitan_cpp/tokenizers/tiktoken.h"
#include "torchtitan_cpp/tokenizers/tokenizer_config.h"
#include "torchtitan_cpp/tokenizers/tokenizer_json.h"
#include "torchtitan_cpp/tokenizers/word_splitter.h"

namespace titan {
namespace {

namespace fs = std::filesystem;

class ByteTokenizer final : public Tokenizer {
 public:
  ByteTokenizer() { set_special_tokens(llama3_special_tokens(kBos, ByteTokenizer::vocab_size() - kBos)); }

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
  // transformers and torchtitan prefer tokenizer.json too. Llama 3 keeps its tiktoken file under original/.
  for (const char* name : {kTokenizerJsonFile, "tokenizer.model", "original/tokenizer.model"}) {
    std::error_code ignored;
    if (fs::exists(fs::symlink_status(folder / name, ignored))) return folder / name;
  }
  refuse("the folder {} has no tokenizer.json and no tokenizer.model", folder.string());
}

std::string_view without_byte_order_mark(std::string_view content) {
  return content.substr(content.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

std::unique_ptr<Tokenizer> load_content(const std::string& path, std::string_view content) {
  if (looks_like_tiktoken(content)) return load_tiktoken(path, content);
  if (looks_like_json(content)) return load_tokenizer_json(path, content);
  if (content.empty()) refuse("{} is empty", path);
  if (content.starts_with("version https://git-lfs")) {
    refuse("{} is a Git LFS pointer, not the tokenizer; run `git lfs pull` in its folder", path);
  }
  if (content.starts_with("\xFF\xFE") || content.starts_with("\xFE\xFF")) {
    refuse("{} is UTF-16; save it as UTF-8", path);
  }
  if (content.starts_with('<'))
    refuse("{} is a web page, not the tokenizer; `titan download` fetches one", path);
  if (std::unique_ptr<Tokenizer> tokenizer = try_load_sentencepiece(path, content)) return tokenizer;
  refuse("{} is neither a tokenizer.json, a tiktoken file nor a SentencePiece model, or it is damaged", path);
}

uint64_t fingerprint_of(const Tokenizer& tokenizer, std::string_view content) {
  constexpr int kRevision = 1;  // raise it when a change to this folder changes any ids
  const std::string identity = fmt::format("{} {} {} {} {}", kRevision, tokenizer.kind(), tokenizer.bos(),
                                           tokenizer.eos(), unicode_version());
  return XXH3_64bits_withSeed(content.data(), content.size(), XXH3_64bits(identity.data(), identity.size()));
}

size_t start_of_character(std::string_view text, size_t at) {
  for (int back = 0; back < 3 && is_continuation_byte(text[at]); ++back) --at;
  return at;
}

constexpr size_t kCutContext = 1024;

bool changes_no_ids(const Tokenizer& tokenizer, std::string_view text, Tokenizer::Cut cut) {
  const size_t begin = start_of_character(text, cut.end - kCutContext);
  const size_t end = start_of_character(text, cut.resume + kCutContext);
  if (!simdjson::validate_utf8(&text[begin], end - begin)) return true;  // it is for the reader to refuse
  // With any special token that a run may take for one: it must not be cut, or lose the space that it strips.
  for (const auto& [id, name] : tokenizer.special_tokens()) {
    const size_t reach = std::min(name.size(), kCutContext / 2) + 32;
    if (text.substr(cut.end - reach, 2 * reach).find(name) != std::string_view::npos) return false;
  }
  std::vector<int32_t> ids = tokenizer.encode(text.substr(begin, cut.end - begin));
  for (const int32_t id : tokenizer.encode(text.substr(cut.resume, end - cut.resume))) ids.push_back(id);
  return ids == tokenizer.encode(text.substr(begin, end - begin));
}

// Every token of `source`, in rows, so that they meet in pairs that only the right merges part as before.
bool agree_on_tokens_of(const Tokenizer& source, const Tokenizer& other) {
  constexpr size_t kRowBytes = 4096;
  std::string row;
  for (int32_t id = 0; id < source.vocab_size(); ++id) {
    // A text that starts with a space, or with a long run of them, is where conversions of one tokenizer
    // differ.
    const std::string piece = source.decode(std::vector{id});
    if (simdjson::validate_utf8(piece) && piece.find("  ") == std::string::npos && piece != " ")
      row += (id % 2 == 0 && !piece.starts_with(' ') ? " " : "") + piece;
    if (row.size() < kRowBytes && id + 1 < source.vocab_size()) continue;
    if (source.encode("a" + row) != other.encode("a" + row)) return false;
    row.clear();
  }
  return true;
}

}  // namespace

void Tokenizer::set_special_tokens(SpecialTokens tokens) {
  special_tokens_ = std::move(tokens);
  for (const auto& [id, name] : special_tokens_) special_finder_.add(name, {.id = id, .is_special = true});
}

std::vector<int32_t> Tokenizer::encode_marked(std::string_view text, std::span<const int32_t> markers) const {
  if (markers.empty()) return encode(text);
  std::vector<int32_t> ids;
  while (!text.empty()) {
    const AddedTokens::Found found = special_finder_.find(text, 0, markers);
    for (const int32_t id : encode(text.substr(0, found.begin))) ids.push_back(id);
    if (found.id != kNoToken) ids.push_back(found.id);
    text.remove_prefix(found.end);
  }
  return ids;
}

bool give_same_ids(const Tokenizer& a, const Tokenizer& b) {
  if (a.fingerprint() == b.fingerprint()) return true;
  // Llama 3's releases number their reserved tokens differently.
  std::map<std::string_view, int32_t> named;
  for (const auto& [id, name] : a.special_tokens()) {
    if (name.find("reserved") == std::string::npos) named[name] = id;
  }
  for (const auto& [id, name] : b.special_tokens()) {
    if (named.contains(name) && named[name] != id) return false;
  }
  const std::string_view splitting =
      "It's 1234567, isn't IT?\n\n\tna\xC3\xAFve e\xCC\x81 \xE4\xB8\xAD\xF0\x9F\x99\x82 x+=1;\r\n";
  return a.encode(splitting) == b.encode(splitting) && agree_on_tokens_of(a, b) && agree_on_tokens_of(b, a);
}

// Tries the short gaps between words: before one, after it, or in place of its space, for which a tokenizer
// that puts a space before every text makes up.
Tokenizer::Cut Tokenizer::find_cut(std::string_view head) const {
  constexpr size_t kLeastBytes = size_t{1} << 16;
  constexpr size_t kLongestGap = 16;
  constexpr int kMostGaps = 256;
  if (head.size() < kLeastBytes + (4 * kCutContext)) return {head.size(), head.size()};
  const std::string_view searched = head.substr(0, head.size() - (2 * kCutContext));
  // Spaces first: text with many line ends and few spaces would else use up the tries.
  for (const std::string_view wanted : {" ", "\t\r\n"}) {
    size_t end = kLeastBytes;
    for (int gaps = 0; gaps < kMostGaps; ++gaps) {
      const size_t inside = searched.find_first_of(wanted, end);
      end = searched.find_first_not_of(" \t\r\n", inside);
      if (end == std::string_view::npos) break;
      const size_t begin = searched.find_last_not_of(" \t\r\n", inside) + 1;
      if (end - begin > kLongestGap) continue;
      for (const Cut cut : {Cut{begin, begin}, Cut{begin, begin + 1}, Cut{end, end}}) {
        if (changes_no_ids(*this, head, cut)) return cut;
      }
    }
  }
  const size_t end = start_of_character(head, searched.size());
  return {end, end};
}

std::unique_ptr<Tokenizer> load_tokenizer(const std::string& path, std::string_view option) {
  if (path.empty()) {
    std::unique_ptr<Tokenizer> bytes = std::make_unique<ByteTokenizer>();
    bytes->fingerprint_ = fingerprint_of(*bytes, "");
    return bytes;
  }
  std::error_code error;
  static_cast<void>(fs::status(path, error));
  if (error) {
    refuse(
        "{}: cannot open {}: {}; give a tokenizer's file or folder (`titan download REPO "
        "--tokenizer` fetches one), or an empty value for the built-in byte tokenizer",
        option, path, error.message());
  }
  try {
    const std::string name = tokenizer_file(path);
    const MappedFile file(name);
    const std::string_view content = without_byte_order_mark(file.bytes());
    std::unique_ptr<Tokenizer> tokenizer = load_content(name, content);
    tokenizer->fingerprint_ = fingerprint_of(*tokenizer, content);
    return tokenizer;
  } catch (const Refusal& refusal) {
    refuse("{}: {}", option, refusal.what());
  }
}

std::string tokenizer_file(const std::string& path) {
  return fs::is_directory(path) ? file_in_folder(path) : path;
}

TokenizerCopy copy_tokenizer(const std::string& path) {
  if (path.empty()) return {};
  const std::string file = tokenizer_file(path);
  std::string content = read_file(file);
  if (!looks_like_json(without_byte_order_mark(content))) {
    return {"tokenizer.model", {{"tokenizer.model", std::move(content)}}};
  }
  return {kTokenizerJsonFile,
          {{kTokenizerJsonFile, std::string(without_byte_order_mark(content))},
           {kTokenizerConfigFile, gather_tokenizer_config(file)}}};
}

}  // namespace titan
