#include "torchtitan_cpp/models/initializer.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <vector>

#include "torchtitan_cpp/models/model.h"

namespace titan {
namespace {

std::vector<float> draw(const Initializer& initializer, int64_t first, size_t count, int64_t seed = 0,
                        const char* name = "a") {
  std::vector<float> values(count);
  initialize(initializer, seed, name, first, values);
  return values;
}

Model small_llama(int64_t dim, int64_t layers) {
  const JobConfig config{.model = {.dim = dim, .n_layers = layers, .n_heads = 2, .ffn_dim = 8}};
  return build_model(resolve_model_args(config, 8), {});
}

TEST(Initializer, AnElementDependsOnSeedNameAndIndexAlone) {
  const Initializer cut{.deviation = 1, .cutoff = 1};
  const int64_t far = int64_t{1} << 33;
  const std::vector<float> whole = draw(cut, far, 100);
  EXPECT_EQ(draw(cut, far + 37, 63), std::vector(whole.begin() + 37, whole.end()));
  EXPECT_NE(draw(cut, 0, 100), whole);
  EXPECT_NE(draw(cut, far, 100, 1), whole);
  EXPECT_NE(draw(cut, far, 100, 0, "b"), whole);
}

TEST(Initializer, FollowsTheNormalDistribution) {
  for (const double cutoff : {0.0, 3.0}) {
    std::vector<float> values = draw({.deviation = 0.5, .cutoff = cutoff}, 0, 400000);
    const auto count = static_cast<double>(values.size());
    double neighbours = 0;
    for (size_t i = 1; i < values.size(); ++i) neighbours += 4 * values[i - 1] * values[i];
    EXPECT_LT(std::abs(neighbours), 4 * std::sqrt(count));
    // Kolmogorov and Smirnov's test, at the 0.1% level.
    std::ranges::sort(values);
    const double mass = cutoff > 0 ? std::erf(cutoff / std::sqrt(2)) : 1;
    double distance = 0;
    for (size_t i = 0; i < values.size(); ++i) {
      distance =
          std::max(distance, std::abs(0.5 + std::erf(values[i] / 0.5 / std::sqrt(2)) / 2 / mass - i / count));
    }
    EXPECT_LT(distance, 1.95 / std::sqrt(count));
    EXPECT_EQ(std::max(values.back(), -values.front()) <= 1.5, cutoff > 0);
  }
}

TEST(Initializer, TheExtremeBitsGiveNoOutlier) {
  for (const uint64_t bits :
       {uint64_t{0}, ~uint64_t{0}, uint64_t{0xffffffff}, ~uint64_t{0xffffffff}, uint64_t{1} << 30}) {
    for (const float value : normal_pair(bits)) EXPECT_LT(std::abs(value), 7);
  }
}

TEST(Llama, NoTwoRowsOfAnyWeightsStartAlike) {
  const Model model = small_llama(8, 126);
  std::set<std::vector<float>> rows;
  for (const Parameter& weight : model.parameters) {
    if (weight.is_vector()) continue;
    for (int64_t row = 0; row < weight.rows; ++row) {
      const std::vector<float> values = draw({.deviation = 1}, row * 8, 8, 0, weight.name.c_str());
      EXPECT_TRUE(rows.insert(values).second) << weight.name << ", row " << row;
    }
  }
}

TEST(Llama, HasTorchtitansDistributions) {
  std::map<std::string, Initializer> untied;
  for (const Parameter& parameter : small_llama(64, 8).parameters)
    untied[parameter.name] = parameter.initializer;
  EXPECT_EQ(untied["tok_embeddings.weight"].deviation, 1);
  for (const std::string module : {"attention.wq", "attention.wk", "attention.wv", "feed_forward.w1"}) {
    EXPECT_EQ(untied["layers.7." + module + ".weight"].deviation, 0.02);
  }
  for (const std::string module : {"attention.wo", "feed_forward.w2", "feed_forward.w3"}) {
    EXPECT_EQ(untied["layers.7." + module + ".weight"].deviation, 0.005);
  }
  EXPECT_EQ(draw(untied["norm.weight"], 0, 2), std::vector<float>(2, 1));
  EXPECT_EQ(untied["output.weight"].deviation, 0.125);
  EXPECT_EQ(untied["output.weight"].cutoff, 3);
}

}  // namespace
}  // namespace titan
