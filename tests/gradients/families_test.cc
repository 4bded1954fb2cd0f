// Every registered family against transformers and against finite differences. random_mesh_test.cc then holds
// any mesh to the one rank that is judged here.
#include <cmath>
#include <numeric>

#include "tests/gradients/hostile_device.h"
#include "tests/gradients/recordings.h"
#include "tests/gradients/test_job.h"
#include "tests/mpi_support/world.h"
#include "torchtitan_cpp/generate/decoder.h"
#include "torchtitan_cpp/models/family.h"
#include "torchtitan_cpp/models/hf_config.h"

namespace titan::testing {
namespace {

TestJob recorded_job(const Recording& recording, const TemporaryFolder& folder) {
  return TestJob{}.with(TestJob::kNoShape + recording.write_config(folder));
}

TEST(Families, EachHasARecordingAndADebugModel) {
  for (const Family& family : families()) {
    EXPECT_GT(std::ranges::count(recordings(), family.type, &Recording::family), 0)
        << family.type << ": run tests/families/record.py";
    EXPECT_GT(std::ranges::count(family.flavors, "debugmodel", &Flavor::name), 0) << family.type;
  }
}

TEST(Families, GenerationGivesTheLogitsOfTransformers) {
  if (!first_ranks(1)) return;
  const std::unique_ptr<Device> device = hostile_cpu(1, 0);
  for (const Recording& recording : recordings()) {
    const TemporaryFolder folder;
    const std::string path = recording.write_model(folder);
    const std::span<const int32_t> tokens = std::span(recording.tokens).first(recording.first_logits.size());
    const DecoderPlan plan(recorded_job(recording, folder).args(), DType::kFloat32, std::ssize(tokens));
    // No prompt pass, a short one, and one that a second follows.
    for (const size_t prompt : {1, 20, 68}) {
      Decoder decoder(plan, *device, saved_weights(path, plan.model().args));
      for (size_t read = 0, end = prompt; end <= tokens.size(); read = end++) {
        const std::vector<float> logits = decoder.extend(tokens.subspan(read, end - read));
        const std::vector<double>& expected = recording.first_logits[end - 1];
        for (size_t id = 0; id < expected.size(); ++id)
          ASSERT_NEAR(logits[id], expected[id], 2e-5) << recording.name << ", after " << end << " tokens";
      }
    }
  }
}

// Along each gradient, which shows a wrong size; and along a random direction, which shows a missing part.
TEST(Families, GradientsAreTheFiniteDifferences) {
  for (const Recording& recording : recordings()) {
    const TemporaryFolder folder;
    TestJob job = recorded_job(recording, folder).with("--training.document_masking");
    // The loss jumps where a token changes experts, so here each takes all. Their balance loss is then
    // constant.
    if (const int64_t experts = job.args().n_experts; experts > 0)
      job = job.with(fmt::format("--model.experts_per_token={}", experts));
    const std::optional<Outcome> start = run_job(job);
    const std::unique_ptr<ProcessGroup> alone = first_ranks(1);
    if (!start) continue;
    job.group = alone.get();
    const auto slope = [&](const std::string& name, const std::vector<double>& direction) {
      constexpr double kStep = 0.01;
      const double length =
          std::sqrt(std::inner_product(direction.begin(), direction.end(), direction.begin(), 0.0));
      const auto loss_after = [&](double step) {
        job.weights = start->first_weights;
        for (size_t i = 0; i < direction.size(); ++i) job.weights[name][i] += step * direction[i] / length;
        return run_job(job)->losses[0];
      };
      const double claimed = std::inner_product(direction.begin(), direction.end(),
                                                start->first_gradients.at(name).begin(), 0.0) /
                             length;
      const auto central = [&](double step) { return (loss_after(step) - loss_after(-step)) / (2 * step); };
      // Richardson's extrapolation, which cancels the curvature.
      EXPECT_NEAR(claimed, (4 * central(kStep) - central(2 * kStep)) / 3, 1e-4 + 2e-3 * std::abs(claimed))
          << recording.name << ", " << name;
    };
    for (const auto& [name, gradient] : start->first_gradients) {
      if (name.starts_with("layers.1.") && job.args().n_experts == 0)
        continue;  // it has the graph of the first
      std::vector<float> noise(gradient.size());
      initialize({.deviation = 1}, 0, name, 0, noise);
      slope(name, {noise.begin(), noise.end()});
      slope(name, gradient);
    }
  }
}

TEST(Families, CompilingAndRecomputingKeepEveryBit) {
  std::string previous;
  for (const Recording& recording : recordings()) {
    const TemporaryFolder folder;
    TestJob job = recorded_job(recording, folder).with("--training.mixed_precision_param=bfloat16");
    job.steps = 2;
    const bool generates = std::exchange(previous, recording.family) != recording.family;  // once for each
    expect_same_bits(job, job.with("--training.compile --activation_checkpoint.mode=full")
                              .with(generates ? "--compile.backend=kernels" : ""));
    job = job.with("--float8.enable_float8_linear");
    expect_same_bits(job, job.with("--training.compile --activation_checkpoint.mode=selective "
                                   "--activation_checkpoint.selective_ac_option=op"));
  }
}

// Logits of unit variance, as torchtitan starts with, add a half.
TEST(Families, FromScratchTheLossIsNearThatOfAUniformGuess) {
  for (const Family& family : families()) {
    for (const char* size :
         {"--model.dim=64 --model.ffn_dim=64 --model.n_layers=1", "--model.dim=256 --model.n_layers=1"}) {
      for (const bool tied : {false, true}) {
        const TestJob job{.flags = fmt::format("{} --model.name={} --model.vocab_size=272 "
                                               "--training.seq_len=64 --model.tie_embeddings={} {}",
                                               TestJob::kNoShape,
                                               family.flavors.front().series == family.flavors.back().series
                                                   ? family.type
                                                   : family.flavors.front().series,
                                               tied, size),
                          .real_initialisation = true};
        if (const std::optional<Outcome> outcome = run_job(job))
          EXPECT_NEAR(outcome->losses[0], std::log(272), 0.75) << job.flags;
      }
    }
  }
}

TEST(Families, AConfigThatIsWrittenReadsAsTheSameModel) {
  for (const Recording& recording : recordings()) {
    const TemporaryFolder folder;
    const ModelArgs args = recorded_job(recording, folder).args();
    for (const std::string& source : {recording.config, std::string("{}")}) {
      const Recording written{.config = write_hf_config(args, source, 100)};
      EXPECT_EQ(recorded_job(written, folder).args(), args) << written.config;
    }
  }
}

}  // namespace
}  // namespace titan::testing
