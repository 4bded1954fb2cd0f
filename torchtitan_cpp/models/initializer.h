// Initial weights from a counter-based generator. An element depends only on the seed, its tensor's name and
// its index in the whole tensor, so each rank makes just its shard, and every layout starts from the same
// model.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

namespace titan {

// A normal distribution.
struct Initializer {
  double mean = 0;
  double deviation = 0;
  double cutoff = 0;  // in deviations; 0 for none
};

// 64 random bits that belong to a seed and a name.
uint64_t random_key(int64_t seed, std::string_view name);

// Fills `out` with the elements from row-major index `first` on.
void initialize(const Initializer& initializer, int64_t seed, std::string_view name, int64_t first,
                std::span<float> out);

// Two independent standard normal values from 64 random bits. No input gives one beyond 7.
std::array<float, 2> normal_pair(uint64_t bits);

}  // namespace titan
