// Text to token ids.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "torchtitan_cpp/tokenizers/added_tokens.h"

namespace titan {

using SpecialTokens = std::map<int32_t, std::string>;  // each one's text, by id

// Safe to use from several threads at once.
class Tokenizer {
 public:
  virtual ~Tokenizer() = default;

  // Every id is below this.
  virtual int64_t vocab_size() const = 0;
  virtual int32_t bos() const = 0;  // kNoToken if there is none
  virtual int32_t eos() const = 0;

  // "tiktoken", for the log.
  virtual std::string_view kind() const = 0;

  // `text` must be valid UTF-8. Adds neither BOS nor EOS, and the name of a special token is ordinary text.
  virtual std::vector<int32_t> encode(std::string_view text) const = 0;

  // The same, but the name of one of the `markers` becomes that token. They are special tokens, sorted.
  virtual std::vector<int32_t> encode_marked(std::string_view text, std::span<const int32_t> markers) const;

  const SpecialTokens& special_tokens() const { return special_tokens_; }

  // The text of `ids`. A special token, and an id that has no token, give nothing. The result need not be
  // valid UTF-8, since a token can be part of a character. A token's text can depend on those before it, so
  // to follow a growing sequence, decode all of it each time.
  virtual std::string decode(std::span<const int32_t> ids) const = 0;

  // Differs whenever the ids of a text, BOS or EOS could. It does not depend on where the files are.
  uint64_t fingerprint() const { return fingerprint_; }

  // The vocabulary by id, for exporting it. It may end before the special tokens.
  virtual std::vector<std::string> pieces() const = 0;

  // Where to cut a text too long to hold, so that encoding [0, end) and then everything from `resume` gives
  // the ids of the whole. `head` is its first kCutWindow bytes, UTF-8 or not. A text with no such place, for
  // want of gaps between words, is cut anyway.
  struct Cut {
    size_t end;
    size_t resume;
  };
  static constexpr size_t kCutWindow = size_t{1} << 21;
  virtual Cut find_cut(std::string_view head) const;

 protected:
  void set_special_tokens(SpecialTokens tokens);

 private:
  friend std::unique_ptr<Tokenizer> load_tokenizer(const std::string& path, std::string_view option);

  uint64_t fingerprint_ = 0;
  SpecialTokens special_tokens_;
  AddedTokens special_finder_;
};

// An empty path gives the built-in byte tokenizer. Otherwise a tokenizer.json, a tiktoken file or a
// SentencePiece model, told apart by content, or a folder that holds one. Refusals name `option`.
std::unique_ptr<Tokenizer> load_tokenizer(const std::string& path,
                                          std::string_view option = "model.tokenizer_path");

// The file that load_tokenizer() reads; empty for the byte tokenizer.
std::string tokenizer_file(const std::string& path);

// Whether the two give any text the same ids, as far as encoding all their tokens in rows can tell. BOS and
// EOS are not compared.
bool give_same_ids(const Tokenizer& a, const Tokenizer& b);

// What another folder must hold to give the same tokenizer. Empty for the byte tokenizer.
struct TokenizerCopy {
  std::string main_file;                     // the name to give load_tokenizer()
  std::map<std::string, std::string> files;  // the content of each, by name
};
TokenizerCopy copy_tokenizer(const std::string& path);

}  // namespace titan
