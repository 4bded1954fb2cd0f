#include "torchtitan_cpp/optim/lr_schedule.h"

#include <gmock/gmock.h>

#include <cmath>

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

}  // namespace
}  // namespace titan
