// What frozen weights save, read off the programs.
#include <gtest/gtest.h>

#include "tests/parallelisms/plans.h"
#include "torchtitan_cpp/models/costs.h"

namespace titan::testing {
namespace {

double matmul_flops(const JobPlan& job) {
  double flops = 0;
  for (const Task& task : last_round(job).tasks) {
    if (const auto* matmul = kernel_as<MatmulSpec>(job.catalog().at(task.entry).work))
      flops += flops_of(*matmul);
  }
  return flops;
}

TEST(FrozenWeights, HaveTwoBytesEachAndNoProductForTheirGradients) {
  const auto whole = plan(1, "");
  const auto lora = plan(1, "--lora.rank=1");
  const Model& model = lora->model();
  EXPECT_EQ(model.parameter_count(), whole->model().parameter_count());
  const int64_t tables = 1 << 17;
  EXPECT_LT(lora->state().bytes(), 2 * model.parameter_count() + 18 * model.trainable_count() + tables);
  EXPECT_NEAR(matmul_flops(*lora) / matmul_flops(*whole), 2.0 / 3, 0.02);
  EXPECT_NEAR(flops_per_token(model) / flops_per_token(whole->model()), 2.0 / 3, 0.03);
}

TEST(FrozenWeights, BeforeTheFirstThatTrainsThereIsNoBackwardPass) {
  const std::string last_block = "--training.frozen_modules=tok_embeddings,layers.0,layers.1,layers.2";
  EXPECT_LT(matmul_flops(*plan(1, last_block)), 0.55 * matmul_flops(*plan(1, "")));
  const auto first_stage = plan(2, last_block + " --parallelism.pipeline_parallel_degree=2");
  EXPECT_EQ(count_on(Channel::kPipeline, last_round(*first_stage)),
            first_stage->pipeline().schedule.microbatches);
}

TEST(FrozenWeights, SendNoGradient) {
  const auto lora = plan(4, "--lora.rank=4");
  EXPECT_EQ(bytes_of(CollectiveKind::kReduceScatter, *lora), 4 * lora->model().trainable_count());
}

}  // namespace
}  // namespace titan::testing
