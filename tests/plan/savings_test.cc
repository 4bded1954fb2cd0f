// What the ways to save memory, and Muon, cost by the plan.
#include <gmock/gmock.h>

#include "tests/parallelisms/plans.h"
#include "tests/plan/forecasts.h"
#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/plan/advice.h"
#include "torchtitan_cpp/train/fit_memory.h"

namespace titan::testing {
namespace {

using ::testing::HasSubstr;

constexpr int64_t kGibibyte = int64_t{1} << 30;

JobConfig whole_8b(const std::string& flags, const std::vector<std::string>& more = {}) {
  return config_of(
      "--model.flavor=8B --training.seq_len=8192 --training.batch_size=1 --training.compile " + flags, more);
}

Forecast on_one_h100(const std::string& flags) {
  return forecast_of(whole_8b("--activation_checkpoint.mode=full " + flags), h100s(1));
}

TEST(Savings, The8BFitsOneGpu) {
  for (const auto& [flags, most] :
       {std::pair{"--training.dtype=bfloat16 --training.global_batch_size=16", 68},
        {"--training.dtype=bfloat16 --optimizer.early_step_in_backward --training.max_norm=inf", 55},
        {"--training.enable_cpu_offload --training.global_batch_size=16", 36}}) {
    const Forecast forecast = on_one_h100(flags);
    EXPECT_EQ(forecast.fault, "");
    EXPECT_LE(forecast.peak_memory_bytes(), most * kGibibyte) << flags;
  }
}

TEST(Savings, OffloadedStateCrossesOnceEachWayAndCostsThatTime) {
  const Forecast forecast = on_one_h100("--training.enable_cpu_offload");
  const int64_t state = 16 * forecast.parameters;
  EXPECT_EQ(forecast.host_memory_bytes(), state);
  EXPECT_EQ(forecast.ranks[0].copied_to_host, state);
  EXPECT_EQ(forecast.ranks[0].copied_to_device, state);
  // The gradients leave first. Then weights and moments go back while the next ones arrive.
  const double each_way = static_cast<double>(state) / forecast.cluster.hardware.host_bandwidth;
  const RankTime time = forecast.mean_time();
  EXPECT_GT(forecast.step_seconds, each_way);
  EXPECT_LT(forecast.step_seconds, time.compute + 1.1 * each_way);
}

TEST(Savings, OffloadedActivationsHideBehindTheBlocks) {
  const Forecast kept = on_one_h100("--training.dtype=bfloat16");
  const Forecast offloaded = on_one_h100("--training.dtype=bfloat16 --activation_checkpoint.offload");
  const int64_t block_input = int64_t{8192} * 4096 * 2;
  EXPECT_EQ(offloaded.host_memory_bytes(), 31 * block_input);
  EXPECT_LT(offloaded.peak_memory_bytes(), kept.peak_memory_bytes() - 28 * block_input);
  EXPECT_LT(offloaded.step_seconds, 1.001 * kept.step_seconds);
}

TEST(Savings, TooLittleHostMemoryIsRefusedAndMakesAutoRecomputeMore) {
  const auto job = plan(1, "--training.enable_cpu_offload");
  const auto saving = plan(1, "--training.enable_cpu_offload --checkpoint.async_mode=async");
  const DeviceInfo gpu{
      .kind = DeviceKind::kCuda, .available_bytes = kGibibyte, .pinnable_bytes = job->host_bytes()};
  refuse_unless_fits(*job, gpu);
  EXPECT_THAT(
      [&] { refuse_unless_fits(*saving, gpu); },
      ::testing::ThrowsMessage<Refusal>(::testing::AllOf(HasSubstr("on the host"), HasSubstr("async_mode"))));
  const int64_t all = job->state().bytes() + job->scratch_bytes() + job->host_bytes();
  refuse_unless_fits(*job, {.kind = DeviceKind::kCpu, .available_bytes = all});
  EXPECT_THROW(refuse_unless_fits(*job, {.kind = DeviceKind::kCpu, .available_bytes = all - 1}), Refusal);

  Cluster cluster = h100s(1);
  cluster.hardware.host_memory_bytes = 8 * kGibibyte;
  const Forecast fitted =
      forecast_of(whole_8b("--training.dtype=bfloat16 --activation_checkpoint.offload"), cluster);
  EXPECT_TRUE(fitted.fits());
  EXPECT_THAT(fitted.recomputation, HasSubstr("in full"));
}

TEST(Savings, AreOfferedFastestFirstAndEachFits) {
  const JobConfig config = whole_8b("");
  std::istringstream lines(suggest_layout(config, planned_model_args(config), h100s(1)));
  std::string summary;
  std::getline(lines, summary);
  std::vector<double> seconds;
  for (std::string flags; std::getline(lines, summary) && std::getline(lines, flags);) {
    const Forecast forecast = forecast_of(whole_8b(flags), h100s(1));
    EXPECT_TRUE(forecast.fits()) << flags;
    EXPECT_EQ(summary.find("CHANGES THE NUMERICS") != std::string::npos,
              flags.find("bfloat16") != std::string::npos);
    seconds.push_back(forecast.step_seconds);
  }
  EXPECT_GE(seconds.size(), 2);
  EXPECT_TRUE(std::ranges::is_sorted(seconds));
}

TEST(Muon, SharesItsWorkEvenlyAndRepeatsNone) {
  const auto update_flops = [](int ranks, const std::string& flags) {
    const auto job = plan(ranks, "--optimizer.name=Muon --model.n_layers=8 " + flags, ranks - 1);
    return ranks * flops_of(job->update_program(), job->catalog());
  };
  for (const char* mesh :
       {"", "--parallelism.tensor_parallel_degree=2 --parallelism.data_parallel_replicate_degree=2",
        "--parallelism.context_parallel_degree=2 --parallelism.tensor_parallel_degree=4"}) {
    EXPECT_DOUBLE_EQ(update_flops(8, mesh), update_flops(1, "")) << mesh;
  }
}

TEST(Muon, AddsLittleToAStepOfThe8B) {
  for (const std::string precision : {"", "--float8.enable_float8_linear"}) {
    const auto seconds = [&](const char* optimizer) {
      return forecast_of(whole_8b("--training.global_batch_size=128 " + precision, {optimizer}), h100s(8))
          .step_seconds;
    };
    EXPECT_LT(seconds("--optimizer.name=Muon"), 1.03 * seconds("--optimizer.name=AdamW")) << precision;
  }
}

}  // namespace
}  // namespace titan::testing
