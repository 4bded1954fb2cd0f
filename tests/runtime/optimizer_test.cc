// Clipping and Adam, against the textbook's formulas in float64.
#include "torchtitan_cpp/optim/optimizer.h"

#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "torchtitan_cpp/backends/cpu/cpu_device.h"
#include "torchtitan_cpp/runtime/executor.h"

namespace titan {
namespace {

constexpr int64_t kElements = 39;

struct PlainAdam {
  std::vector<double> weights;
  std::vector<double> means = std::vector<double>(kElements);
  std::vector<double> variances = std::vector<double>(kElements);

  void step(const JobConfig& config, bool decays, int number, const std::vector<float>& gradients) {
    const JobConfig::Optimizer& o = config.optimizer;
    const double decay = decays ? o.weight_decay : 0;
    double squares = 0;
    for (const double gradient : gradients) squares += gradient * gradient;
    const double clip = std::min(1.0, config.training.max_norm / (std::sqrt(squares) + 1e-6));
    for (int64_t i = 0; i < kElements; ++i) {
      const double gradient = clip * gradients[i] + (o.name == "Adam" ? decay * weights[i] : 0);
      means[i] = o.beta1 * means[i] + (1 - o.beta1) * gradient;
      variances[i] = o.beta2 * variances[i] + (1 - o.beta2) * gradient * gradient;
      const double mean = means[i] / (1 - std::pow(o.beta1, number));
      const double variance = variances[i] / (1 - std::pow(o.beta2, number));
      weights[i] -=
          o.lr * (mean / (std::sqrt(variance) + o.eps) + (o.name == "AdamW" ? decay * weights[i] : 0));
    }
  }
};

TEST(Adam, FollowsItsFormulaUnderRandomOptions) {
  std::mt19937 random(1);
  const auto between = [&](double low, double high) {
    return std::uniform_real_distribution(low, high)(random);
  };
  const auto draw = [&] {
    std::vector<float> values(kElements);
    for (float& value : values) value = static_cast<float>(between(-1, 1));
    return values;
  };
  const auto device = cpu::create_device({});
  for (int trial = 0; trial < 24; ++trial) {
    const bool decays = trial % 3 != 0;
    JobConfig config;
    config.optimizer = {.name = trial % 2 == 0 ? "Adam" : "AdamW",
                        .lr = between(0.01, 0.1),
                        .beta1 = between(0, 0.99),
                        .beta2 = between(0.5, 0.999),
                        .eps = std::pow(10, between(-8, -1)),
                        .weight_decay = between(0.1, 1)};
    config.training.max_norm = between(1, 6);  // the gradients' norm is about 3.5

    StateLayout state;
    const int64_t rows = trial % 4 < 2 ? 1 : 3;
    const Matrix shape{rows, kElements / rows};
    const Array copy = state.add("w.compute", {shape.rows, shape.cols, DType::kBFloat16});
    const Array amax = state.add("w.amax", {});
    const OptimizedShard shard{"w", 0, state.add("w", shape), state.add("w.grad", shape), decays, copy, amax};
    const Array counted = state.add("counted", {1, 2});
    const Optimizer optimizer(config, {shard}, counted, state.add("loss_weight", {}), state);
    Catalog catalog({1, 1, 1, 1, 1, 1, 1, 1});
    ProgramBuilder builder("update", catalog, false);
    optimizer.emit_clip(builder);
    optimizer.emit_update(builder);
    const Program update = std::move(builder).finish();
    Executor executor(*device, catalog, {});
    executor.allocate(state.bytes(), update.scratch_bytes);
    executor.write({Region::kState, 0, state.bytes()}, std::vector<std::byte>(state.bytes()));
    const auto set = [&](const Array& array, std::span<const float> values) {
      executor.write(array.region, std::as_bytes(values));
    };

    std::vector<float> weights = draw();
    PlainAdam plain{{weights.begin(), weights.end()}};
    set(shard.weight, weights);
    set(counted, std::vector<float>{1, 1});
    for (int step = 1; step <= 8; ++step) {
      const std::vector<float> gradients = draw();
      set(shard.gradient, gradients);
      set(optimizer.scalars(), optimizer.scalars_for(step, config.optimizer.lr));
      executor.run(update);
      plain.step(config, decays, step, gradients);
    }
    executor.read(shard.weight.region, std::as_writable_bytes(std::span(weights)));
    EXPECT_THAT(std::vector<double>(weights.begin(), weights.end()),
                ::testing::Pointwise(::testing::DoubleNear(1e-5), plain.weights))
        << "trial " << trial;

    std::vector<std::byte> copied(copy.shape.bytes());
    executor.read(copy.region, copied);
    float largest = 0;
    for (int64_t i = 0; i < kElements; ++i) {
      EXPECT_EQ(load_element(DType::kBFloat16, copied.data(), i), round_to(DType::kBFloat16, weights[i]));
      largest = std::max(largest, std::abs(weights[i]));
    }
    float found = 0;
    executor.read(amax.region, std::as_writable_bytes(std::span(&found, 1)));
    EXPECT_EQ(found, largest) << "trial " << trial;
  }
}

}  // namespace
}  // namespace titan
