#include "torchtitan_cpp/tokenizers/tiktoken.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/tokenizers/word_splitter.h"

namespace titan {
namespace {

constexpr int32_t kSpecialTokens = 256;
constexpr int32_t kNoRank = -1;

using Ranks = absl::flat_hash_map<std::string, int32_t>;

int32_t rank_of(const Ranks& ranks, std::string_view bytes) {
  const auto found = ranks.find(absl::string_view(bytes.data(), bytes.size()));
  return found == ranks.end() ? kNoRank : found->second;
}

// Byte-pair encoding in O(n log n): always merge the adjacent parts whose union has the lowest rank, leftmost
// first. A part is known by the offset of its first byte.
class Merger {
 public:
  explicit Merger(const Ranks& ranks) : ranks_(&ranks) {}

  void encode(std::string_view word, std::vector<int32_t>& ids) {
    word_ = word;
    const auto size = static_cast<int32_t>(word.size());
    parts_.clear();
    for (int32_t at = 0; at < size; ++at) parts_.push_back({at - 1, at + 1, kNoRank});
    for (int32_t at = 0; at < size; ++at) offer(at);

    while (!heap_.empty()) {
      std::ranges::pop_heap(heap_, std::greater());
      const auto [rank, at] = heap_.back();
      heap_.pop_back();
      if (parts_[at].merge_rank == rank) merge(at);  // else the offer is out of date
    }
    for (int32_t at = 0; at < size; at = parts_[at].next) {
      ids.push_back(rank_of(*ranks_, word.substr(at, parts_[at].next - at)));
    }
  }

 private:
  struct Part {
    int32_t previous;
    int32_t next;
    int32_t merge_rank;  // of this part joined with the next
  };

  void offer(int32_t at) {
    Part& part = parts_[at];
    const bool last = part.next == std::ssize(parts_);
    part.merge_rank = last ? kNoRank : rank_of(*ranks_, word_.substr(at, parts_[part.next].next - at));
    if (part.merge_rank == kNoRank) return;
    heap_.emplace_back(part.merge_rank, at);
    std::ranges::push_heap(heap_, std::greater());
  }

  void merge(int32_t at) {
    Part& part = parts_[at];
    Part& absorbed = parts_[part.next];
    absorbed.merge_rank = kNoRank;
    part.next = absorbed.next;
    if (part.next < std::ssize(parts_)) parts_[part.next].previous = at;
    offer(at);
    if (part.previous >= 0) offer(part.previous);
  }

  const Ranks* ranks_;
  std::string_view word_;
  std::vector<Part> parts_;
  std::vector<std::pair<int32_t, int32_t>> heap_;  // rank, part
};

class Tiktoken final : public Tokenizer {
 public:
  explicit Tiktoken(Ranks ranks) : ranks_(std::move(ranks)), tokens_(ranks_.size()) {
    for (const auto& [bytes, rank] : ranks_) tokens_[rank] = bytes;
  }

  int64_t vocab_size() const override { return bos() + kSpecialTokens; }
  int32_t bos() const override { return static_cast<int32_t>(ranks_.size()); }
  int32_t eos() const override { return bos() + 1; }
  std::string_view kind() const override { return "tiktoken"; }

  std::vector<int32_t> encode(std::string_view text) const override {
    std::vector<int32_t> ids;
    Merger merger(ranks_);
    while (!text.empty()) {
      const Cut cut = find_cut(text);
      for (const std::string_view word : splitter_.split(text.substr(0, cut.end))) {
        // A word of the vocabulary is its own token, even where merging could not reach it.
        if (const int32_t rank = rank_of(ranks_, word); rank != kNoRank) {
          ids.push_back(rank);
        } else {
          merger.encode(word, ids);
        }
      }
      text.remove_prefix(cut.resume);
    }
    return ids;
  }

  std::string decode(std::span<const int32_t> ids) const override {
    std::string text;
    for (const int32_t id : ids) {
      if (id >= 0 && id < bos()) text += tokens_[id];
    }
    return text;
  }

  std::vector<std::string> pieces() const override { return tokens_; }

 private:
  Ranks ranks_;
  std::vector<std::string> tokens_;
  WordSplitter splitter_;
};

std::optional<std::pair<std::string, int32_t>> parse_line(absl::string_view line) {
  const size_t space = line.find(' ');
  std::pair<std::string, int32_t> entry;
  if (space == absl::string_view::npos || !absl::Base64Unescape(line.substr(0, space), &entry.first) ||
      entry.first.empty() || !absl::SimpleAtoi(line.substr(space), &entry.second) || entry.second < 0) {
    return std::nullopt;
  }
  return entry;
}

// The ranks must be 0 to n - 1, or the special tokens after them would collide with some.
void check_vocabulary(const std::string& path, const Ranks& ranks) {
  std::vector<bool> taken(ranks.size());
  for (const auto& [bytes, rank] : ranks) {
    if (rank >= std::ssize(taken) || taken[rank]) {
      refuse("{} is damaged: its {} tokens are not ranked 0 to {}; see rank {}", path, ranks.size(),
             ranks.size() - 1, rank);
    }
    taken[rank] = true;
  }
  for (int byte = 0; byte < 256; ++byte) {
    if (!ranks.contains(std::string(1, static_cast<char>(byte)))) {
      refuse("{} has no token for the byte 0x{:02x}, so it cannot encode every text", path, byte);
    }
  }
}

}  // namespace

bool looks_like_tiktoken(std::string_view content) {
  const std::string_view line = content.substr(0, content.find('\n'));
  return parse_line({line.data(), line.size()}).has_value();
}

std::unique_ptr<Tokenizer> load_tiktoken(const std::string& path, std::string_view content) {
  Ranks ranks;
  ranks.reserve(std::ranges::count(content, '\n'));
  int64_t number = 0;
  for (const absl::string_view line :
       absl::StrSplit(absl::string_view(content.data(), content.size()), '\n')) {
    ++number;
    if (absl::StripAsciiWhitespace(line).empty()) continue;
    std::optional<std::pair<std::string, int32_t>> entry = parse_line(line);
    if (!entry) refuse("{}:{}: a line of a tiktoken file must be a base64 token and its rank", path, number);
    if (!ranks.insert(std::move(*entry)).second) refuse("{}:{}: this token is listed twice", path, number);
  }
  check_vocabulary(path, ranks);
  return std::make_unique<Tiktoken>(std::move(ranks));
}

}  // namespace titan
