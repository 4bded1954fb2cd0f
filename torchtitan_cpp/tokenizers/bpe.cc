#include "torchtitan_cpp/tokenizers/bpe.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <functional>
#include <limits>
#include <span>
#include <utility>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/utf8.h"

namespace titan {

class WordTable {
 public:
  explicit WordTable(const std::vector<std::string>& tokens) {
    ids_.reserve(tokens.size());
    for (int32_t id = 0; id < std::ssize(tokens); ++id) {
      if (!tokens[id].empty()) ids_.emplace(tokens[id], id);
    }
  }

  int32_t find(std::string_view word) const {
    const auto found = ids_.find(absl::string_view(word.data(), word.size()));
    return found == ids_.end() ? kNoToken : found->second;
  }

  void erase(const std::string& word) { ids_.erase(word); }

 private:
  absl::flat_hash_map<std::string, int32_t> ids_;
};

struct Join {
  static constexpr int32_t kNever = std::numeric_limits<int32_t>::max();
  int32_t rank;
  int32_t merged;
};

// Each merge_* leaves the result at the front of `ids`, and returns its length.
class MergeTable {
 public:
  explicit MergeTable(const std::vector<Bpe::Merge>& merges) {
    joins_.reserve(merges.size());
    for (const Bpe::Merge& merge : merges) joins_[key(merge.left, merge.right)] = {merge.rank, merge.merged};
  }

  size_t merge(std::span<int32_t> ids) const {
    if (ids.size() < 2) return ids.size();
    return ids.size() <= kShortWord ? merge_by_scanning(ids) : merge_with_heap(ids);
  }

 private:
  static constexpr size_t kShortWord = 32;

  static uint64_t key(uint32_t left, uint32_t right) { return (uint64_t{left} << 32U) | right; }

  Join find(int32_t left, int32_t right) const {
    const auto found = joins_.find(key(left, right));
    return found == joins_.end() ? Join{Join::kNever, kNoToken} : found->second;
  }

  size_t merge_by_scanning(std::span<int32_t> ids) const {
    std::array<Join, kShortWord> joins;  // of each id with the next
    size_t pairs = ids.size() - 1;
    for (size_t at = 0; at < pairs; ++at) joins[at] = find(ids[at], ids[at + 1]);
    while (pairs > 0) {
      size_t best = 0;
      for (size_t at = 1; at < pairs; ++at) best = joins[at].rank < joins[best].rank ? at : best;
      if (joins[best].rank == Join::kNever) break;
      ids[best] = joins[best].merged;
      --pairs;
      for (size_t at = best; at < pairs; ++at) {
        ids[at + 1] = ids[at + 2];
        joins[at] = joins[at + 1];
      }
      if (best > 0) joins[best - 1] = find(ids[best - 1], ids[best]);
      if (best < pairs) joins[best] = find(ids[best], ids[best + 1]);
    }
    return pairs + 1;
  }

  size_t merge_with_heap(std::span<int32_t> ids) const {
    if (ids.size() > Join::kNever) refuse("a word of {} bytes is too long to encode", ids.size());
    const auto size = static_cast<int32_t>(ids.size());
    struct Link {
      int32_t previous;
      int32_t next;
      Join join;  // with the next
    };
    std::vector<Link> links(size);
    std::vector<uint64_t> heap;  // rank, then place
    const auto offer = [&](int32_t at) {
      Link& link = links[at];
      link.join = link.next < size ? find(ids[at], ids[link.next]) : Join{Join::kNever, kNoToken};
      if (link.join.rank == Join::kNever) return;
      heap.push_back(key(link.join.rank, at));
      std::ranges::push_heap(heap, std::greater());
    };
    for (int32_t at = 0; at < size; ++at) {
      links[at] = {at - 1, at + 1};
      offer(at);
    }
    while (!heap.empty()) {
      std::ranges::pop_heap(heap, std::greater());
      const uint64_t best = heap.back();
      heap.pop_back();
      const auto at = static_cast<int32_t>(best);
      Link& link = links[at];
      if (key(link.join.rank, at) != best) continue;  // the offer is out of date
      ids[at] = link.join.merged;
      links[link.next].join.rank = Join::kNever;
      link.next = links[link.next].next;
      if (link.next < size) links[link.next].previous = at;
      offer(at);
      if (link.previous >= 0) offer(link.previous);
    }
    size_t length = 0;
    for (int32_t at = 0; at < size; at = links[at].next) ids[length++] = ids[at];
    return length;
  }

  absl::flat_hash_map<uint64_t, Join> joins_;
};

struct Bpe::Tables {
  WordTable words;  // those that encode as one token
  MergeTable merges;
};

std::vector<Bpe::Merge> Bpe::implied_merges(const std::vector<std::string>& tokens,
                                            const std::vector<int32_t>& ranks) {
  const WordTable words(tokens);
  std::vector<Merge> merges;
  for (int32_t id = 0; id < std::ssize(tokens); ++id) {
    const std::string_view token = tokens[id];
    for (size_t cut = 1; cut < token.size(); ++cut) {
      const int32_t left = words.find(token.substr(0, cut));
      const int32_t right = left == kNoToken ? kNoToken : words.find(token.substr(cut));
      if (right != kNoToken) merges.push_back({left, right, id, ranks[id]});
    }
  }
  return merges;
}

Bpe::Bpe(Definition definition)
    : definition_(std::move(definition)),
      tables_(new Tables{WordTable(definition_.tokens), MergeTable(definition_.merges)}) {
  for (int byte = 0; byte < 256; ++byte) {
    token_of_byte_[byte] = tables_->words.find(std::string(1, static_cast<char>(byte)));
  }
  cuts_before_space_marks_ = merges_stay_within_words();
  definition_.merges = std::vector<Merge>();
  if (!definition_.takes_whole_words) forget_unreachable_words();
}

Bpe::~Bpe() = default;

// Llama 2's kind merges over a whole text. If no merge joins a word to the spaces after it, the words can be
// encoded one by one, and most are then found whole.
bool Bpe::merges_stay_within_words() const {
  const bool drops_characters =
      definition_.unknown == kNoToken && std::ranges::count(definition_.fallback_bytes, kNoToken) > 0;
  if (definition_.starts_from_bytes || definition_.takes_whole_words || drops_characters ||
      tables_->words.find(kSpaceMark) == kNoToken) {
    return false;
  }
  return std::ranges::none_of(definition_.merges, [&](const Merge& merge) {
    return tokens()[merge.right].starts_with(kSpaceMark) && !tokens()[merge.left].ends_with(kSpaceMark);
  });
}

void Bpe::forget_unreachable_words() {
  std::vector<int32_t> ids;
  for (int32_t id = 0; id < std::ssize(tokens()); ++id) {
    ids.clear();
    append_symbols(tokens()[id], ids);
    if (tables_->merges.merge(ids) != 1 || ids[0] != id) tables_->words.erase(tokens()[id]);
  }
}

void Bpe::encode(std::string_view word, std::vector<int32_t>& ids) const {
  if (cuts_before_space_marks_) {
    for (size_t at = 0; (at = word.find(kSpaceMark, at)) != std::string_view::npos; at += kSpaceMark.size()) {
      if (at == 0 || word.substr(0, at).ends_with(kSpaceMark)) continue;
      encode_word(word.substr(0, at), ids);
      word.remove_prefix(std::exchange(at, 0));
    }
  }
  encode_word(word, ids);
}

void Bpe::encode_word(std::string_view word, std::vector<int32_t>& ids) const {
  if (const int32_t id = tables_->words.find(word); id != kNoToken) {
    ids.push_back(id);
    return;
  }
  const size_t first = ids.size();
  append_symbols(word, ids);
  ids.resize(first + tables_->merges.merge(std::span(ids).subspan(first)));
}

// As in the tokenizers library, `unknown` is held back until the next symbol that has a token of its own.
void Bpe::append_symbols(std::string_view word, std::vector<int32_t>& ids) const {
  bool holds_unknown = false;
  for (size_t at = 0, end = 1; at < word.size(); at = end++) {
    while (!definition_.starts_from_bytes && end < word.size() && is_continuation_byte(word[end])) ++end;
    const std::string_view symbol = word.substr(at, end - at);
    const int32_t id = symbol.size() == 1 ? token_of_byte_[static_cast<unsigned char>(word[at])]
                                          : tables_->words.find(symbol);
    if (id != kNoToken) {
      if (std::exchange(holds_unknown, false)) ids.push_back(definition_.unknown);
      ids.push_back(id);
    } else if (!append_fallback(symbol, ids) && definition_.unknown != kNoToken) {
      if (std::exchange(holds_unknown, true) && !definition_.fuses_unknown)
        ids.push_back(definition_.unknown);
    }
  }
  if (holds_unknown) ids.push_back(definition_.unknown);
}

bool Bpe::append_fallback(std::string_view symbol, std::vector<int32_t>& ids) const {
  const auto token_of = [&](unsigned char byte) { return definition_.fallback_bytes[byte]; };
  if (std::ranges::count(symbol, kNoToken, token_of) > 0) return false;
  for (const char byte : symbol) ids.push_back(token_of(byte));
  return true;
}

}  // namespace titan
