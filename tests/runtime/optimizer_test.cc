// Clipping and Adam, against the textbook's formulas in float64; and with narrow or offloaded state.
#include "torchtitan_cpp/optim/optimizer.h"

#include <gmock/gmock.h>

#include <cmath>
#include <numeric>
#include <random>

#include "torchtitan_cpp/backends/cpu/cpu_device.h"
#include "torchtitan_cpp/runtime/executor.h"
#include "torchtitan_cpp/runtime/verifier.h"

namespace titan {
namespace {

constexpr int64_t kElements = 39;

// The optimizer of a model that has one parameter.
struct OneTable {
  OneTable(const JobConfig& config, const Matrix& shape, bool has_amax = true)
      : rate(config.optimizer.lr),
        shard{.parameter = {.name = "w",
                            .kind = ParameterKind::kEmbedding,
                            .rows = shape.rows,
                            .cols = shape.cols},
              .weight = state.add("w", shape),
              .gradient = state.add("w.grad", shape),
              .copy = state.add("w.compute", {shape.rows, shape.cols, DType::kBFloat16}),
              .amax = has_amax ? std::optional(state.add("w.amax", {})) : std::nullopt},
        optimizer(config, {shard}, state.add("counted", {1, 2}), state.add("loss_weight", {}), {}, state),
        update(build()),
        executor(*device, catalog, {}) {
    verify_memory(update, catalog, state);
    executor.allocate({state.bytes(), update.scratch_bytes, state.host_bytes()});
    executor.write(state.whole().region, std::vector<std::byte>(state.bytes()));
    for (const auto& [name, table] : optimizer.tables()) executor.write(state.at(name).region, table.bytes());
    set(state.at("counted"), {1, 1});
  }

  Program build() {
    ProgramBuilder builder("update", catalog, false);
    optimizer.emit_clip(builder);
    optimizer.emit_update(builder);
    return std::move(builder).finish();
  }

  void set(const Array& array, std::vector<float> values) {
    executor.write(array.region, narrow_in_place(array.shape.dtype, values));
  }

  std::vector<float> get(const Array& array) {
    std::vector<std::byte> bytes(array.region.bytes);
    executor.read(array.region, bytes);
    std::vector<float> values(array.shape.elements());
    widen(array.shape.dtype, bytes.data(), values);
    return values;
  }

  void step(int number, const std::vector<float>& gradients) {
    const Optimizer::Scalars scalars = optimizer.scalars_for(number, number, rate);
    set(shard.gradient, gradients);
    set(optimizer.scalars(), {scalars.begin(), scalars.end()});
    executor.run(update);
  }

  double rate;
  StateLayout state;
  OptimizedShard shard;
  Optimizer optimizer;
  Catalog catalog{{1, 1, 1, 1, 1, 1, 1, 1}};
  Program update;
  std::unique_ptr<Device> device = cpu::create_device({});
  Executor executor;
};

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

    config.optimizer.no_weight_decay =
        decays ? std::vector<std::string>() : std::vector<std::string>{"embeddings"};

    const int64_t rows = trial % 4 < 2 ? 1 : 3;
    OneTable table(config, {rows, kElements / rows});
    std::vector<float> weights = draw();
    PlainAdam plain{{weights.begin(), weights.end()}};
    table.set(table.shard.weight, weights);
    for (int step = 1; step <= 8; ++step) {
      const std::vector<float> gradients = draw();
      table.step(step, gradients);
      plain.step(config, decays, step, gradients);
    }
    weights = table.get(table.shard.weight);
    EXPECT_THAT(std::vector<double>(weights.begin(), weights.end()),
                ::testing::Pointwise(::testing::DoubleNear(1e-5), plain.weights))
        << "trial " << trial;

    const std::vector<float> copied = table.get(*table.shard.copy);
    float largest = 0;
    for (int64_t i = 0; i < kElements; ++i) {
      EXPECT_EQ(copied[i], round_to(DType::kBFloat16, weights[i]));
      largest = std::max(largest, std::abs(weights[i]));
    }
    EXPECT_EQ(table.get(*table.shard.amax).front(), largest) << "trial " << trial;
  }
}

double mean_of(const std::vector<float>& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

// Each step moves a weight by a fortieth of its spacing, and the second moment by an eighth of its own or
// less.
TEST(StochasticRounding, KeepsChangesThatRoundingToNearestWouldLose) {
  JobConfig config;
  config.optimizer = {.lr = 1e-4, .beta2 = 0.999, .weight_decay = 0};
  config.training.dtype = "bfloat16";
  config.training.max_norm = INFINITY;
  constexpr int64_t kSide = 64;
  constexpr int kSteps = 1000;
  OneTable table(config, {kSide, kSide, DType::kBFloat16});
  const std::vector<float> ones(kSide * kSide, 1);
  table.set(table.shard.weight, ones);
  for (int step = 1; step <= kSteps; ++step) table.step(step, ones);

  const std::vector<float> weights = table.get(table.shard.weight);
  EXPECT_NEAR(mean_of(weights), 1 - kSteps * 1e-4, 1.5e-3);
  EXPECT_NEAR(mean_of(table.get(table.state.at("w.exp_avg_sq"))), 1 - std::pow(0.999, kSteps), 3e-3);
  // Independent roundings give each weight a deviation of 0.02. Noise that repeated from step to step would
  // give more, and noise shared along a row or a column would not average out there.
  double squares = 0;
  std::vector<double> line_means(2 * kSide);
  for (int64_t i = 0; i < kSide * kSide; ++i) {
    const double error = weights[i] - (1 - kSteps * 1e-4);
    squares += error * error;
    line_means[i / kSide] += error / kSide;
    line_means[kSide + i % kSide] += error / kSide;
  }
  EXPECT_NEAR(std::sqrt(squares) / kSide, 0.02, 0.002);
  EXPECT_THAT(line_means, ::testing::Each(::testing::DoubleNear(0, 0.01)));
}

TEST(Offload, ALargeTableStreamsThroughTheDeviceInBands) {
  const Matrix shape{4099, 4100};
  std::vector<float> gradients(shape.elements());
  for (size_t i = 0; i < gradients.size(); ++i) gradients[i] = static_cast<float>(i % 1009) - 500;
  std::vector<std::vector<float>> results;
  for (const bool offloads : {false, true}) {
    JobConfig config;
    config.optimizer.state_dtype = "bfloat16";
    config.training.enable_cpu_offload = offloads;
    OneTable table(config, shape, false);
    table.step(1, gradients);
    results.push_back(table.get(table.state.at("w.exp_avg_sq")));
    EXPECT_EQ(std::ranges::count(table.update.tasks, Channel::kToHost, &Task::channel), offloads ? 2 * 2 : 0);
  }
  EXPECT_TRUE(results[0] == results[1]);
}

}  // namespace
}  // namespace titan
