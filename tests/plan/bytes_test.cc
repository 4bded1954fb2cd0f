// The bytes that the 8B's kernels move, which set the time of all but its matmuls and attention.
#include <gtest/gtest.h>

#include "tests/plan/forecasts.h"
#include "torchtitan_cpp/graph/row_builder.h"
#include "torchtitan_cpp/plan/cost_model.h"

namespace titan::testing {
namespace {

constexpr const char* kDynamicScaling = "--float8.enable_float8_linear";
constexpr const char* kDelayedScaling =
    "--float8.enable_float8_linear --float8.scaling_type_input=delayed --float8.scaling_type_weight=delayed "
    "--float8.scaling_type_grad_output=delayed";

Forecast goal_job(const std::string& flags, const std::string& hardware = "H100") {
  const JobConfig config = config_of(
      "--model.flavor=8B --training.seq_len=8192 --training.batch_size=1 --training.global_batch_size=128 "
      "--training.compile " +
          flags,
      {"--memory_estimation.hardware=" + hardware});
  return forecast_of(config, resolve_cluster(config, 8, 8));
}

UnitBytes block_of(const Forecast& forecast) {
  return forecast.block_bytes.value_or(UnitBytes{1e18, 1000, 1e18});
}

TEST(Bytes, ABlockOfThe8BKeepsToItsBudget) {
  struct Budget {
    const char* flags;
    double other_mb;
    int kernels;
    double total_mb;
  };
  for (const Budget& budget : {Budget{"", 3100, 10, 9870}, Budget{kDynamicScaling, 5500, 24, 10960},
                               Budget{kDelayedScaling, 3650, 16, 9230}}) {
    const UnitBytes block = block_of(goal_job(budget.flags));
    EXPECT_LE(block.other, budget.other_mb * 1e6) << budget.flags;
    EXPECT_LE(block.other_kernels, budget.kernels) << budget.flags;
    EXPECT_LE(block.total, budget.total_mb * 1e6) << budget.flags;
  }
}

TEST(Bytes, Qwen3sNormsOfEachHeadAddLittle) {
  for (const std::string flags : {"", kDynamicScaling, kDelayedScaling}) {
    const UnitBytes llama = block_of(goal_job(flags));
    const UnitBytes qwen =
        block_of(goal_job(flags + " --model.name=qwen3 --activation_checkpoint.mode=none"));
    EXPECT_LE(qwen.other, 1.15 * llama.other) << flags;
    if (flags.empty()) EXPECT_EQ(qwen.other_kernels, llama.other_kernels);
  }
}

TEST(Bytes, TheLossReadsItsLogitsTwiceAndWritesTheirGradient) {
  constexpr double kLogits = 8192.0 * 128256 * 2;
  constexpr double kHidden = 8192.0 * 4096 * 2;  // the final norm passes over this five times
  EXPECT_NEAR(goal_job("").head_bytes.value_or(UnitBytes()).other, 3 * kLogits + 5 * kHidden,
              0.01 * kLogits * 3);
}

TEST(Bytes, ABlackwellStoresNoTransposes) {
  // Those of the linears' inputs, and of their outputs' gradients.
  constexpr double kTransposes = 8192.0 * ((3 * 4096 + 14336) + (3 * 4096 + 2 * 1024 + 2 * 14336));
  const Forecast blackwell = goal_job(kDelayedScaling, "B200");
  EXPECT_LE(block_of(blackwell).other, block_of(goal_job(kDelayedScaling)).other - kTransposes);
  EXPECT_FALSE(blackwell.config.memory_use.keep_transposes);
}

TEST(Bytes, EachPassOverARowThatRegistersDoNotHoldCounts) {
  const auto passes = [](int64_t cols, DeviceKind device) {
    const Matrix x{64, cols, DType::kBFloat16};
    RowBuilder b({x});
    const Expr centred = b.input(0) - row_sum(b.input(0));
    b.store(centred / row_max(centred), x.dtype);
    return bytes_touched(KernelSpec(b.finish()), device) / static_cast<double>(x.bytes());
  };
  EXPECT_EQ(passes(4096, DeviceKind::kCuda), 1 + 1);
  EXPECT_EQ(passes(131072, DeviceKind::kCuda), 3 + 1);
  EXPECT_EQ(passes(131072, DeviceKind::kCpu), 1 + 1);
}

}  // namespace
}  // namespace titan::testing
