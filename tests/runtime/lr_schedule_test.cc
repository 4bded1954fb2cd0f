#include "torchtitan_cpp/optim/lr_schedule.h"

#include <gmock/gmock.h>

#include <cmath>
#include <numbers>
#include <random>

namespace titan {
namespace {

class LearningRate : public ::testing::Test {
 protected:
  LearningRate() {
    config.optimizer.lr = 1;
    config.training.warmup_steps = 2;
  }

  void expect_rates(const std::vector<double>& expected) {
    config.training.steps = std::ssize(expected);
    std::vector<double> rates;
    for (int64_t step = 1; step <= config.training.steps; ++step)
      rates.push_back(learning_rate(config, step));
    EXPECT_THAT(rates, ::testing::Pointwise(::testing::DoubleNear(1e-12), expected));
  }

  JobConfig config;
};

TEST_F(LearningRate, WarmsUpAndDecaysLinearly) { expect_rates({1.0 / 3, 2.0 / 3, 1, 0.75, 0.5, 0.25}); }

TEST_F(LearningRate, NeedsNoWarmUp) {
  config.training.warmup_steps = 0;
  expect_rates({1, 0.75, 0.5, 0.25});
}

TEST_F(LearningRate, AWarmUpMayOutlastTheRun) {
  config.training.warmup_steps = 9;
  expect_rates({0.1, 0.2, 0.3});
}

TEST_F(LearningRate, HasTheLaterFormulaAPlateauAndAFloor) {
  config.lr_scheduler = {
      .warmup_formula = "v0.1.0", .decay_ratio = 0.25, .decay_type = "cosine", .min_lr_factor = 0.2};
  expect_rates({0.5, 1, 1, 1, 1, 1, 1, 0.6});
}

TEST_F(LearningRate, StaysAtTheFloorAfterItsSchedule) {
  config.lr_scheduler = {.total_steps = 4, .decay_type = "sqrt"};
  expect_rates({1.0 / 3, 2.0 / 3, 1, 1 - std::sqrt(0.5), 0, 0});
}

// Lays the three phases out one after another, in whole numbers. The decay is `eighths` / 8 of the run.
std::vector<double> phases_in_turn(int64_t total, int64_t warmup, int64_t eighths, const std::string& type,
                                   double floor) {
  warmup = std::min(warmup, total);
  int64_t decay = total * eighths / 8;
  const int64_t remainder = total * eighths % 8;
  if (remainder > 4 || (remainder == 4 && decay % 2 == 1)) ++decay;
  decay = std::min(decay, total - warmup);
  std::vector<double> rates;
  for (int64_t i = 1; i <= warmup; ++i) rates.push_back(static_cast<double>(i) / static_cast<double>(warmup));
  rates.resize(total - decay, 1);
  for (int64_t i = 0; i < decay; ++i) {
    const double done = static_cast<double>(i) / static_cast<double>(decay);
    double left = 1 - (type == "sqrt" ? std::sqrt(done) : done);
    if (type == "cosine") left = std::pow(std::cos(done * std::numbers::pi / 2), 2);
    rates.push_back(std::lerp(floor, 1.0, left));
  }
  return rates;
}

TEST_F(LearningRate, RandomSchedulesAreWarmUpThenPlateauThenDecay) {
  std::mt19937 random(1);
  const auto below = [&](int limit) { return static_cast<int64_t>(random() % limit); };
  for (int trial = 0; trial < 500; ++trial) {
    const int64_t total = 1 + below(40);
    const int64_t eighths = below(9);
    config.training.warmup_steps = below(20);
    config.lr_scheduler = {.warmup_formula = "v0.1.0",
                           .decay_ratio = static_cast<double>(eighths) / 8,
                           .decay_type = std::vector{"linear", "sqrt", "cosine"}[below(3)],
                           .min_lr_factor = static_cast<double>(below(4)) / 10};
    SCOPED_TRACE(trial);
    expect_rates(phases_in_turn(total, config.training.warmup_steps, eighths, config.lr_scheduler.decay_type,
                                config.lr_scheduler.min_lr_factor));
  }
}

}  // namespace
}  // namespace titan
