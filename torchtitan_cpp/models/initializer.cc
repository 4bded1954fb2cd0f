#include "torchtitan_cpp/models/initializer.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace titan {
namespace {

// The output function of SplitMix64 (Steele, Lea and Flood, 2014), for the state `counter` steps past `key`.
uint64_t random_bits(uint64_t key, uint64_t counter) {
  uint64_t z = key + (counter + 1) * 0x9e3779b97f4a7c15;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
  z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
  return z ^ (z >> 31);
}

}  // namespace

// Box and Muller's transform. The half keeps the logarithm's argument above zero.
std::array<float, 2> normal_pair(uint64_t bits) {
  constexpr float kStep = 0x1p-32F;
  const float radius = std::sqrt(-2 * std::log((static_cast<float>(bits >> 32) + 0.5F) * kStep));
  const float angle = static_cast<float>(bits & 0xffffffff) * (2 * std::numbers::pi_v<float> * kStep);
  return {radius * std::cos(angle), radius * std::sin(angle)};
}

uint64_t random_key(int64_t seed, std::string_view name) {
  uint64_t key = random_bits(0, seed);
  for (const char letter : name) key = random_bits(key, static_cast<unsigned char>(letter));
  return key;
}

void initialize(const Initializer& initializer, int64_t seed, std::string_view name, int64_t first,
                std::span<float> out) {
  if (initializer.deviation == 0) {
    std::ranges::fill(out, static_cast<float>(initializer.mean));
    return;
  }
  const uint64_t key = random_key(seed, name);
  std::array<float, 2> pair{};
  for (int64_t i = 0; i < std::ssize(out); ++i) {
    const int64_t index = first + i;
    if (i == 0 || index % 2 == 0) pair = normal_pair(random_bits(key, index / 2));
    float value = pair.at(index % 2);
    for (uint64_t attempt = 0; initializer.cutoff > 0 && std::abs(value) > initializer.cutoff; ++attempt) {
      value = normal_pair(random_bits(random_bits(~key, index), attempt))[0];
    }
    out[i] = static_cast<float>(initializer.mean + initializer.deviation * value);
  }
}

}  // namespace titan
