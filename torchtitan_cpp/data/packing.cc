#include "torchtitan_cpp/data/packing.h"

#include <set>
#include <utility>

#include "torchtitan_cpp/base/error.h"

namespace titan {

std::vector<std::vector<int64_t>> pack(std::span<const int64_t> lengths, int64_t capacity,
                                       int64_t most_examples) {
  constexpr size_t kLookahead = 2048;  // changing it changes the order of every packed run
  std::set<int64_t> waiting;
  std::set<std::pair<int64_t, int64_t>> by_length;  // longest first, and of those the earliest
  std::vector<std::vector<int64_t>> sequences;
  int64_t room = 0;
  for (int64_t unseen = 0; unseen < std::ssize(lengths) || !waiting.empty();) {
    for (; unseen < std::ssize(lengths) && waiting.size() < kLookahead; ++unseen) {
      check(lengths[unseen] > 0 && lengths[unseen] <= capacity, "cannot pack {} tokens into {}",
            lengths[unseen], capacity);
      waiting.insert(unseen);
      by_length.emplace(-lengths[unseen], unseen);
    }
    const auto longest = by_length.lower_bound({-room, 0});
    if (longest == by_length.end() || std::ssize(sequences.back()) == most_examples) {
      sequences.emplace_back();
      room = capacity;
    }
    const int64_t example = lengths[*waiting.begin()] <= room ? *waiting.begin() : longest->second;
    sequences.back().push_back(example);
    room -= lengths[example];
    waiting.erase(example);
    by_length.erase({-lengths[example], example});
  }
  return sequences;
}

}  // namespace titan
