#include "torchtitan_cpp/generate/sampler.h"

#include <gtest/gtest.h>

#include <cmath>
#include <vector>

namespace titan {
namespace {

// The tokens have the probabilities 0.1, 0.4, 0.05, 0.3 and 0.15. `weights` need not add up to 1.
void expect_frequencies(const SamplingOptions& options, const std::vector<double>& weights) {
  constexpr int kDraws = 20000;
  std::vector<float> logits;
  for (const float probability : {0.1F, 0.4F, 0.05F, 0.3F, 0.15F})
    logits.push_back(std::log(probability) + 100);
  Sampler sampler(options);
  std::vector<int> counts(logits.size());
  for (int draw = 0; draw < kDraws; ++draw) ++counts.at(sampler.choose(logits));
  double total = 0;
  for (const double weight : weights) total += weight;
  for (size_t id = 0; id < weights.size(); ++id) {
    const double p = weights[id] / total;
    EXPECT_NEAR(counts[id], kDraws * p, 4 * std::sqrt(kDraws * p * (1 - p))) << "token " << id;
  }
}

TEST(Sampler, FollowsTheSoftmax) { expect_frequencies({}, {10, 40, 5, 30, 15}); }

TEST(Sampler, TemperatureTakesAPowerOfTheProbabilities) {
  expect_frequencies({.temperature = 0.5}, {100, 1600, 25, 900, 225});
  expect_frequencies({.temperature = 1e-30}, {0, 1, 0, 0, 0});
  expect_frequencies({.temperature = 0}, {0, 1, 0, 0, 0});
}

TEST(Sampler, TopKKeepsThatMany) {
  expect_frequencies({.top_k = 3}, {0, 40, 0, 30, 15});
  expect_frequencies({.top_k = 9}, {10, 40, 5, 30, 15});
}

TEST(Sampler, TopPKeepsTheTokenThatReachesIt) {
  expect_frequencies({.top_p = 0.69}, {0, 40, 0, 30, 0});
  expect_frequencies({.top_p = 0.71}, {0, 40, 0, 30, 15});
  expect_frequencies({.top_p = 0}, {0, 1, 0, 0, 0});
}

TEST(Sampler, TopPIsAShareOfWhatTemperatureAndTopKLeave) {
  expect_frequencies({.top_k = 3, .top_p = 0.8}, {0, 40, 0, 30, 0});
  expect_frequencies({.temperature = 0.5, .top_p = 0.8}, {0, 1600, 0, 900, 0});
}

}  // namespace
}  // namespace titan
