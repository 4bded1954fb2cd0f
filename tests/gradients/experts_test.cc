// What is particular to mixtures of experts. The tests of the families cover the rest.
#include <gtest/gtest.h>

#include "tests/gradients/draw.h"
#include "tests/mpi_support/world.h"
#include "torchtitan_cpp/models/model.h"

namespace titan::testing {
namespace {

const Recording& sparse_recording(int seed) {
  std::vector<const Recording*> sparse;
  for (const Recording& recording : recordings()) {
    if (recording.has_experts()) sparse.push_back(&recording);
  }
  return *sparse.at(seed % sparse.size());
}

TEST(Experts, AnyMeshAndDispatchGiveTheGradientsOfOneRank) {
  for (int seed = 1000; seed < 1000 + count_draws(40); ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    Draw draw(seed, seed % 4 == 1, &sparse_recording(seed));
    TestJob job = (seed % 2 == 0 ? draw.tuning_job() : draw.job_with_validation_sizes())
                      .with(
                          "--validation.enable --optimizer.lr=0 --training.mixed_precision_param=float32 "
                          "--float8.enable_float8_linear=false --model.experts_per_token=2");
    if (seed % 10 == 1)
      job = job.with(seed % 20 == 1 ? "--training.frozen_modules=experts"
                                    : "--training.frozen_modules=router,w3");
    job.steps = 1;
    expect_one_ranks_gradients(job);
  }
}

TEST(Experts, AStepThatOverflowsHasTheBitsOfOneWithRoom) {
  int repeated = 0;
  for (int seed = 0; seed < count_draws(40); ++seed) {
    Draw draw(seed, seed % 4 == 1, &sparse_recording(seed));
    TestJob job =
        draw.optimizer_job().with("--parallelism.expert_dispatch=all_to_all --model.experts_per_token=2");
    if (job.config().parallelism.expert_parallel_degree == 1) continue;
    if (seed % 3 == 0) job = job.with("--training.enable_cpu_offload --activation_checkpoint.offload");
    std::optional<Outcome> tight = run_job(job.with("--parallelism.expert_capacity_factor=1"));
    const std::optional<Outcome> roomy = run_job(job.with("--parallelism.expert_capacity_factor=inf"));
    if (!tight) continue;
    repeated += std::exchange(tight->repeated_steps, 0);
    EXPECT_TRUE(tight == roomy) << job.ranks << " ranks, " << job.flags;
  }
  if (first_ranks(1)) EXPECT_GT(repeated, 10);
}

TEST(Experts, TheOptimizerInTheBackwardPassChangesNoBit) {
  for (int seed = 200; seed < 200 + count_draws(10); ++seed) {
    Draw draw(seed, seed % 4 == 1, &sparse_recording(seed));
    const TestJob job = draw.optimizer_job().with(
        "--training.max_norm=inf --training.dtype=float32 --parallelism.expert_dispatch=all_to_all");
    std::optional<Outcome> late = run_job(job);
    const std::optional<Outcome> early = run_job(job.with("--optimizer.early_step_in_backward"));
    if (!late) continue;
    late->first_gradients.clear();
    late->repeated_steps = 0;
    EXPECT_TRUE(late == early) << job.ranks << " ranks, " << job.flags;
  }
}

// Routers of zeros tie all experts, and the first wins.
TEST(Experts, WhenEveryTokenPicksOneExpertNoneIsDropped) {
  TestJob job{.ranks = 8,
              .flags =
                  "--model.name=mixtral --model.n_experts=8 --model.experts_per_token=1 "
                  "--moe.aux_loss_weight=0 --parallelism.expert_parallel_degree=4 --optimizer.lr=0",
              .steps = 2};
  for (const Parameter& parameter : build_model(job.args(), {}).parameters) {
    std::vector<float> values(parameter.rows * parameter.cols);
    initialize({.deviation = parameter.kind == ParameterKind::kRouter ? 0 : 0.3}, 0, parameter.name, 0,
               values);
    job.weights[parameter.name].assign(values.begin(), values.end());
  }
  const std::optional<Outcome> outcome = run_job(job);
  std::optional<Outcome> alone = run_job(job.on_one_rank());
  if (!outcome) return;
  EXPECT_EQ(outcome->repeated_steps, 2);
  EXPECT_EQ(outcome->first_imbalance, (std::map<int, double>{{0, 8}, {1, 8}}));
  for (const int step : {0, 1}) EXPECT_NEAR(outcome->losses[step], alone->losses[step], 1e-5);
  for (const auto& [name, gradient] : outcome->first_gradients) {
    if (name.find("router") != std::string::npos) continue;  // one gate is always 1
    expect_close({{name, gradient}}, {{name, alone->first_gradients.at(name)}}, 2e-5);
    if (name.find("experts") == std::string::npos) continue;
    EXPECT_EQ(std::count(gradient.begin() + std::ssize(gradient) / 8, gradient.end(), 0),
              gradient.size() / 8 * 7)
        << name;
  }
}

}  // namespace
}  // namespace titan::testing
