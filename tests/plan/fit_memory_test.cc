// How a job spends the memory that it has.
#include "torchtitan_cpp/train/fit_memory.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "parallelisms/recompute.h"
#include "tests/parallelisms/plans.h"
#include "tests/plan/forecasts.h"
#include "torchtitan_cpp/train/workspace.h"

namespace titan::testing {
namespace {

constexpr int kFittedBlocks = 8;

JobConfig fitted_job(const std::string& flags) {
  return config_of(
      "--model.flavor=8B --model.n_layers=8 --training.seq_len=8192 --training.batch_size=1 "
      "--training.global_batch_size=32 --training.compile --float8.enable_float8_linear " +
      flags);
}

Forecast with_mib(int mib, const JobConfig& config) {
  Cluster cluster = h100s(8);
  cluster.hardware.memory_bytes = mib * double{1 << 20};
  return forecast_of(config, cluster);
}

TEST(FitMemory, GivesUpSpeedStepByStepAndFitsWheneverFullRecomputationDoes) {
  const JobConfig leanest = fitted_job(
      "--activation_checkpoint.mode=full --parallelism.fsdp_reshard_after_forward=always "
      "--parallelism.fsdp_reduce_embedding_once=false");
  std::vector<JobConfig::MemoryUse> uses;
  for (int mib = 36'000; mib > 14'000; mib -= 500) {
    const Forecast forecast = with_mib(mib, fitted_job(""));
    EXPECT_EQ(forecast.fault, "") << mib;
    EXPECT_TRUE(forecast.fits() || !with_mib(mib, leanest).fits()) << mib;
    const JobConfig::MemoryUse& use = forecast.config.memory_use;
    if (!uses.empty()) {
      EXPECT_GE(use.recomputation, uses.back().recomputation) << mib;
      EXPECT_LE(use.keep_weights, uses.back().keep_weights) << mib;
      EXPECT_LE(use.keep_transposes, uses.back().keep_transposes) << mib;
    }
    EXPECT_TRUE(use.keep_embedding_gradient || use.recomputation == most_recomputation(kFittedBlocks)) << mib;
    if (uses.empty() || use != uses.back()) uses.push_back(use);
  }
  ASSERT_GT(uses.size(), 8);
  EXPECT_EQ(uses[0], (JobConfig::MemoryUse{0, true, true}));
  EXPECT_EQ(uses[1], (JobConfig::MemoryUse{0, true, false}));
  EXPECT_EQ(uses[2], JobConfig::MemoryUse());
  EXPECT_FALSE(uses.back().keep_embedding_gradient);
}

TEST(FitMemory, ObeysWhatTheOptionsSettle) {
  const Forecast full = with_mib(80'000, fitted_job("--activation_checkpoint.mode=full"));
  EXPECT_EQ(full.recomputation, "8 of 8 blocks in full");
  EXPECT_TRUE(full.config.memory_use.keep_weights);
  EXPECT_EQ(with_mib(20'000, fitted_job("--activation_checkpoint.mode=none")).recomputation, "none");
  EXPECT_EQ(with_mib(80'000, fitted_job("--parallelism.fsdp_reshard_after_forward=always")).kept,
            "the embedding's gradient");
  EXPECT_EQ(with_mib(10'000, fitted_job("--parallelism.fsdp_reduce_embedding_once")).kept,
            "the embedding's gradient");
}

TEST(FitMemory, ABudgetIsAShareOfTheWayFromFullRecomputationToNone) {
  const auto bytes = [](const std::string& mode) {
    const JobConfig config =
        fitted_job("--parallelism.fsdp_reshard_after_forward=always --activation_checkpoint.mode=" + mode);
    return static_cast<double>(with_mib(80'000, config).peak_memory_bytes());
  };
  const double least = bytes("full");
  const double range = bytes("none") - least;
  for (const double budget : {0.0, 0.25, 0.5, 0.75, 1.0}) {
    const double share =
        (bytes(fmt::format("memory_budget --activation_checkpoint.memory_budget={}", budget)) - least) /
        range;
    EXPECT_LE(share, budget + 1e-3);
    EXPECT_GE(share, budget - 1.0 / kFittedBlocks);
  }
}

TEST(FitMemory, TheReserveGrowsWithCommunicatorsAndNeighbours) {
  const auto mib = [](int ranks, const std::string& flags, int rank = 0) {
    return communicator_bytes(*plan(ranks, flags, rank)) >> 20;
  };
  EXPECT_EQ(mib(1, ""), 0);
  EXPECT_EQ(mib(2, ""), 3 * 288);  // gathers, reductions and the world
  EXPECT_EQ(mib(8, ""), 3 * (288 + 256));
  EXPECT_EQ(mib(8, "--parallelism.tensor_parallel_degree=2"), mib(8, "") + 288);
  const std::string stages = "--parallelism.pipeline_parallel_degree=4";
  EXPECT_EQ(mib(4, stages, 1), mib(4, stages, 0) + 384);
}

}  // namespace
}  // namespace titan::testing
