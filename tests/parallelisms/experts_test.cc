// What the programs of a mixture of experts do, and what is refused.
#include <gmock/gmock.h>

#include "tests/parallelisms/plans.h"
#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/models/costs.h"

namespace titan::testing {
namespace {

std::unique_ptr<JobPlan> sparse_plan(int ranks, const std::string& flags) {
  return plan(ranks, "--model.name=mixtral --model.n_experts=16 " + flags);
}

std::string refusal_of_plan(int ranks, const std::string& flags) {
  try {
    plan(ranks, flags);
  } catch (const Refusal& refusal) {
    return refusal.what();
  }
  return "";
}

constexpr double kOneExpertLayer = 2.0 * 192 * 256 * 384;  // for all tokens of a rank

TEST(Experts, FlopsFollowTheActiveExperts) {
  const auto grouped_flops = [](const JobPlan& job) {
    double flops = 0;
    for (const Task& task : last_round(job).tasks) {
      if (const auto* spec = kernel_as<GroupedMatmulSpec>(job.catalog().at(task.entry).work))
        flops += flops_of(*spec);
    }
    return flops;
  };
  for (const char* flags :
       {"", "--model.n_experts=64", "--parallelism.expert_parallel_degree=4",
        "--parallelism.expert_parallel_degree=4 --parallelism.expert_dispatch=all_gather"})
    EXPECT_NEAR(grouped_flops(*sparse_plan(4, flags)), 4 * 2 * 9 * kOneExpertLayer, 1) << flags;
  const double dense = flops_per_token(plan(1, "--model.name=mistral --model.sliding_window=0")->model());
  EXPECT_DOUBLE_EQ(flops_per_token(sparse_plan(1, "")->model()),
                   dense + 4 * 6 * 16 * 256);  // and the routers
}

TEST(Experts, AutoTakesTheAllToAllWhereItHasFewerRows) {
  const auto choice = [](int degree, const std::string& flags) {
    return describe(sparse_plan(8, fmt::format("--parallelism.expert_parallel_degree={} {}", degree, flags))
                        ->parallel()
                        .experts);
  };
  EXPECT_EQ(choice(2, ""), "an all-gather");
  EXPECT_EQ(choice(8, ""), "an all-to-all, with room for 2 times an even load");
  const std::string early = "--optimizer.early_step_in_backward --training.max_norm=inf";
  EXPECT_EQ(choice(8, early), "an all-gather");
  EXPECT_EQ(choice(8, early + " --parallelism.expert_dispatch=all_to_all"),
            "an all-to-all, with room for any load");
}

// Of each half's three exchanges, only the first half's way there and the second's way back have nothing to
// hide behind. A block has that twice, forward and backward.
TEST(Experts, OneHalfOfTheTokensTravelsWhileTheOtherIsMultiplied) {
  const auto job = sparse_plan(4, "--parallelism.expert_parallel_degree=4");
  EXPECT_EQ(count_on(Channel::kExpert, last_round(*job)), 4 * 2 * 6);
  EXPECT_LE(count_exposed(Channel::kExpert, *job, kOneExpertLayer), 4 * 2 * 3);
  EXPECT_EQ(count_on(Channel::kExpertGather, last_round(*job)), 0);
}

TEST(Experts, Float8TakesTheExpertsAndLeavesTheRouter) {
  const auto job = sparse_plan(1, "--float8.enable_float8_linear --model.n_layers=1");
  EXPECT_THAT(job->float8().linears(), ::testing::Contains("layers.0.moe.experts.w2"));
  EXPECT_THAT(job->float8().linears(), ::testing::Each(::testing::Not(::testing::HasSubstr("router"))));
  for (const CatalogEntry& entry : job->catalog().entries()) {
    if (const auto* spec = kernel_as<GroupedMatmulSpec>(entry.work))
      EXPECT_TRUE(is_float8(spec->each.a_dtype));
  }
}

TEST(Experts, WhatCannotWorkIsRefusedByName) {
  using ::testing::HasSubstr;
  const std::string sparse = "--model.name=mixtral --model.n_experts=12 ";
  EXPECT_THAT(refusal_of_plan(8, sparse + "--parallelism.expert_parallel_degree=8"),
              HasSubstr("the degrees that do are 1, 2, 4"));
  EXPECT_THAT(refusal_of_plan(8, sparse + "--parallelism.expert_parallel_degree=3"),
              HasSubstr("the degrees that do are 1, 2, 4"));
  EXPECT_THAT(refusal_of_plan(1, sparse + "--model.experts_per_token=13"), HasSubstr("the most is 12"));
  EXPECT_THAT(refusal_of_plan(1, sparse + "--model.expert_dim=8"),
              HasSubstr("model.expert_dim cannot apply"));
  EXPECT_THAT(refusal_of_plan(2, "--parallelism.expert_parallel_degree=2"), HasSubstr("has no experts"));
  EXPECT_THAT(refusal_of_plan(1, "--model.n_experts=2"), HasSubstr("model.n_experts cannot apply"));
  EXPECT_THAT(refusal_of_plan(1, "--moe.aux_loss_weight=0.1"), HasSubstr("has no experts"));
}

}  // namespace
}  // namespace titan::testing
