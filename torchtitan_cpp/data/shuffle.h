// Permutations that are the same on every rank, platform and standard library.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

namespace titan {

// The numbers below `size`, in an order that depends only on `key`. The standard fixes what these generators
// return, but not what std::shuffle does with it.
inline std::vector<int64_t> permutation(int64_t size, std::initializer_list<int64_t> key) {
  std::vector<uint32_t> words;
  for (const int64_t part : key) {
    words.push_back(static_cast<uint32_t>(part));
    words.push_back(static_cast<uint32_t>(static_cast<uint64_t>(part) >> 32U));
  }
  std::seed_seq seeds(words.begin(), words.end());
  std::mt19937_64 random(seeds);
  std::vector<int64_t> order(size);
  std::iota(order.begin(), order.end(), 0);
  for (size_t i = order.size(); i > 1; --i) std::swap(order[i - 1], order[random() % i]);
  return order;
}

}  // namespace titan
