// Chooses the next token from its logits.
#pragma once

#include <cstdint>
#include <random>
#include <span>

namespace titan {

// They apply in this order.
struct SamplingOptions {
  double temperature = 1;  // divides the logits; 0 always takes the likeliest token
  int64_t top_k = 0;       // keeps this many of the likeliest; 0 keeps all
  double top_p = 1;        // then keeps the fewest of the likeliest that have this share of the probability
  uint64_t seed = 0;
};

// Of tokens with equal logits, the lower id counts as likelier.
class Sampler {
 public:
  explicit Sampler(const SamplingOptions& options) : options_(options), random_(options.seed) {}

  // Refuses logits that are not finite.
  int32_t choose(std::span<const float> logits);

 private:
  SamplingOptions options_;
  std::mt19937_64 random_;
};

}  // namespace titan
