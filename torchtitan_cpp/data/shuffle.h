// Permutations that take no memory, and are the same on every rank and platform. Checkpoints rely on them, so
// they can never change.
#pragma once

#include <bit>
#include <cstdint>
#include <initializer_list>

namespace titan {

// The numbers below `size`, in an order that depends only on `key`: a Feistel network over the next power of
// four, applied again until the result is in range.
class Permutation {
 public:
  Permutation(int64_t size, std::initializer_list<int64_t> key)
      : size_(size), half_bits_((std::bit_width((size_ - 1) | kLeastDomain) + 1) / 2) {
    for (const int64_t part : key) key_ = mix(key_ ^ static_cast<uint64_t>(part));
  }

  int64_t operator[](int64_t index) const {
    const uint64_t mask = (uint64_t{1} << half_bits_) - 1;
    auto value = static_cast<uint64_t>(index);
    do {
      for (uint64_t round = 0; round < kRounds; ++round) {
        const uint64_t right = value & mask;
        value = (right << half_bits_) | ((value >> half_bits_) ^ (mix(key_ ^ (round << 32U) ^ right) & mask));
      }
    } while (value >= size_);
    return static_cast<int64_t>(value);
  }

 private:
  static constexpr uint64_t kRounds = 8;
  static constexpr uint64_t kLeastDomain = 63;  // a network over fewer numbers favours some orders

  // SplitMix64's output function.
  static constexpr uint64_t mix(uint64_t x) {
    x += 0x9E3779B97F4A7C15U;
    x = (x ^ (x >> 30U)) * 0xBF58476D1CE4E5B9U;
    x = (x ^ (x >> 27U)) * 0x94D049BB133111EBU;
    return x ^ (x >> 31U);
  }

  uint64_t size_;
  uint64_t half_bits_;
  uint64_t key_ = 0;
};

}  // namespace titan
