#include "torchtitan_cpp/tokenizers/tiktoken.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/utf8.h"
#include "torchtitan_cpp/tokenizers/bpe.h"
#include "torchtitan_cpp/tokenizers/word_splitter.h"

namespace titan {
namespace {

constexpr int32_t kSpecialTokens = 256;

// Meta's reference tokenizer, and so torchtitan, encodes a text in parts of this many characters, and cuts a
// run of spaces or of other characters at this length.
constexpr size_t kCharactersPerCall = 400'000;
constexpr size_t kLongestRun = 25'000;

// Python's str.isspace, by which they tell runs apart.
bool is_space(char32_t c) { return is_white_space(c) || (c >= 0x1C && c < ' '); }

// The bytes before the first character that would make a run too long.
size_t bytes_before_run_cut(std::string_view text) {
  if (text.size() <= kLongestRun) return text.size();
  size_t run = 0;
  bool run_of_spaces = false;
  for (size_t at = 0; at < text.size();) {
    const size_t start = at;
    const bool space = is_space(next_character(text, at));
    run = space == run_of_spaces ? run + 1 : 1;
    run_of_spaces = space;
    if (run > kLongestRun) return start;
  }
  return text.size();
}

Bpe::Definition ranked_by_id(std::vector<std::string> tokens) {
  std::vector<int32_t> ranks(tokens.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  std::vector<Bpe::Merge> merges = Bpe::implied_merges(tokens, ranks);
  return {.tokens = std::move(tokens), .merges = std::move(merges), .takes_whole_words = true};
}

class Tiktoken final : public Tokenizer {
 public:
  explicit Tiktoken(std::vector<std::string> tokens) : bpe_(ranked_by_id(std::move(tokens))) {
    set_special_tokens(llama3_special_tokens(Tiktoken::bos(), kSpecialTokens));
  }

  int64_t vocab_size() const override { return bos() + kSpecialTokens; }
  int32_t bos() const override { return static_cast<int32_t>(bpe_.tokens().size()); }
  int32_t eos() const override { return bos() + 1; }
  std::string_view kind() const override { return "tiktoken"; }
  std::vector<std::string> pieces() const override { return bpe_.tokens(); }

  std::vector<int32_t> encode(std::string_view text) const override {
    std::vector<int32_t> ids;
    while (!text.empty()) {
      std::string_view call = text.substr(0, find_cut(text).end);
      text.remove_prefix(call.size());
      while (!call.empty()) {
        const std::string_view part = call.substr(0, bytes_before_run_cut(call));
        call.remove_prefix(part.size());
        splitter_.split(part, [&](std::string_view word) { bpe_.encode(word, ids); });
      }
    }
    return ids;
  }

  std::string decode(std::span<const int32_t> ids) const override {
    std::string text;
    for (const int32_t id : ids) {
      if (id >= 0 && id < bos()) text += bpe_.tokens()[id];
    }
    return text;
  }

  Cut find_cut(std::string_view head) const override {
    static_assert(4 * kCharactersPerCall < kCutWindow, "a character takes up to four bytes");
    const size_t end = bytes_of_characters(head, kCharactersPerCall);
    return {end, end};
  }

 private:
  Bpe bpe_;
  WordSplitter splitter_{kLlama3Pattern};
};

struct RankedToken {
  std::string bytes;
  int32_t rank = 0;
};

std::optional<RankedToken> parse_line(absl::string_view line) {
  const size_t space = line.find(' ');
  RankedToken token;
  if (space == absl::string_view::npos || !absl::Base64Unescape(line.substr(0, space), &token.bytes) ||
      token.bytes.empty() || !absl::SimpleAtoi(line.substr(space), &token.rank) || token.rank < 0) {
    return std::nullopt;
  }
  return token;
}

std::vector<RankedToken> parse_lines(const std::string& path, std::string_view content) {
  std::vector<RankedToken> tokens;
  absl::flat_hash_set<std::string> seen;
  seen.reserve(std::ranges::count(content, '\n'));
  int64_t number = 0;
  for (const absl::string_view line :
       absl::StrSplit(absl::string_view(content.data(), content.size()), '\n')) {
    ++number;
    if (absl::StripAsciiWhitespace(line).empty()) continue;
    std::optional<RankedToken> token = parse_line(line);
    if (!token) refuse("{}:{}: a line of a tiktoken file must be a base64 token and its rank", path, number);
    if (!seen.insert(token->bytes).second) refuse("{}:{}: this token is listed twice", path, number);
    tokens.push_back(std::move(*token));
  }
  for (int byte = 0; byte < 256; ++byte) {
    if (!seen.contains(std::string(1, static_cast<char>(byte)))) {
      refuse("{} has no token for the byte 0x{:02x}, so it cannot encode every text", path, byte);
    }
  }
  return tokens;
}

}  // namespace

SpecialTokens llama3_special_tokens(int32_t bos, int64_t count) {
  const std::map<int32_t, std::string_view> named = {
      {0, "begin_of_text"}, {1, "end_of_text"}, {6, "start_header_id"}, {7, "end_header_id"}, {9, "eot_id"}};
  SpecialTokens tokens;
  for (int32_t index = 0, reserved = 0; index < count; ++index) {
    tokens[bos + index] = named.contains(index) ? fmt::format("<|{}|>", named.at(index))
                                                : fmt::format("<|reserved_special_token_{}|>", reserved++);
  }
  return tokens;
}

bool looks_like_tiktoken(std::string_view content) {
  const std::string_view line = content.substr(0, content.find('\n'));
  return parse_line({line.data(), line.size()}).has_value();
}

std::unique_ptr<Tokenizer> load_tiktoken(const std::string& path, std::string_view content) {
  std::vector<RankedToken> listed = parse_lines(path, content);
  std::vector<std::string> tokens(listed.size());
  for (auto& [bytes, rank] : listed) {
    // Or the special tokens, which follow, would collide with some.
    if (rank >= std::ssize(tokens) || !tokens[rank].empty()) {
      refuse("{} is damaged: its {} tokens are not ranked 0 to {}; see rank {}", path, tokens.size(),
             tokens.size() - 1, rank);
    }
    tokens[rank] = std::move(bytes);
  }
  return std::make_unique<Tiktoken>(std::move(tokens));
}

}  // namespace titan
