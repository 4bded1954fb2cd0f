// Gradients under random shapes, meshes and feature sets.
#include "tests/gradients/draw.h"

namespace titan::testing {
namespace {

void expect_draws_to_hold(bool pipelined) {
  for (int seed = 0; seed < count_draws(80); ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    Draw draw(seed, pipelined);
    expect_plain_gradients(draw.job());
  }
}

TEST(RandomMesh, GivesThePlainGradients) { expect_draws_to_hold(false); }

TEST(RandomMesh, GivesThePlainGradientsThroughAPipeline) { expect_draws_to_hold(true); }

TEST(RandomMesh, GivesEveryFamilyTheGradientsOfOneRank) {
  int seed = 0;
  for (const Recording& recording : recordings()) {
    for (int round = 0; round < count_draws(8); ++round, ++seed) {
      SCOPED_TRACE(fmt::format("{}, seed {}", recording.name, seed));
      Draw draw(seed, seed % 2 == 1, &recording);
      TestJob job = draw.job_with_validation_sizes().with("--validation.enable --optimizer.lr=0");
      job.steps = 1;
      expect_one_ranks_gradients(job);
    }
  }
}

TEST(RandomMesh, FineTunesAsThePlainLlamaDoes) {
  for (int seed = 0; seed < count_draws(60); ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    Draw draw(seed, seed % 2 == 1);
    expect_plain_gradients(draw.tuning_job());
  }
}

TEST(RandomMesh, FineTunesEveryFamilyAsOneRankDoes) {
  int seed = 0;
  for (const Recording& recording : recordings()) {
    for (int round = 0; round < count_draws(3); ++round, ++seed) {
      SCOPED_TRACE(fmt::format("{}, seed {}", recording.name, seed));
      Draw draw(seed, seed % 2 == 1, &recording);
      expect_one_ranks_gradients(draw.tuning_job().with("--validation.enable --optimizer.lr=0"));
    }
  }
}

TEST(RandomMesh, ValidatesAsThePlainLlamaDoesAndTrainsAsWithout) {
  for (int seed = 0; seed < count_draws(24); ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    Draw draw(seed, seed % 2 == 1);
    expect_plain_validation(draw.job_with_validation_sizes());
  }
}

}  // namespace
}  // namespace titan::testing
