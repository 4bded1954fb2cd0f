// Each mode against the plain float64 Llama, and each optimisation against its absence.
#include <cmath>

#include "tests/gradients/test_job.h"

namespace titan::testing {
namespace {

constexpr const char* kCompile = "--training.compile";
constexpr const char* kGenerate = "--training.compile --compile.backend=kernels";
constexpr const char* kBFloat16 = "--training.mixed_precision_param=bfloat16";
constexpr const char* kFloat8 = "--float8.enable_float8_linear";
constexpr const char* kFloat8Gather = "--float8.enable_fsdp_float8_all_gather";
constexpr const char* kFloat8Output = "--float8.include_output --model.vocab_size=48";
constexpr const char* kDelayed =
    "--float8.scaling_type_input=delayed --float8.scaling_type_weight=delayed "
    "--float8.scaling_type_grad_output=delayed";
constexpr const char* kRowwise = "--float8.recipe_name=rowwise";
constexpr const char* kFull = "--activation_checkpoint.mode=full";
constexpr const char* kPerOp =
    "--activation_checkpoint.mode=selective --activation_checkpoint.selective_ac_option=op";
constexpr const char* kTp2 = "--parallelism.tensor_parallel_degree=2";
constexpr const char* kCp2 = "--parallelism.context_parallel_degree=2";
constexpr const char* kReplicas2 = "--parallelism.data_parallel_replicate_degree=2";
constexpr const char* kAsync = "--parallelism.enable_async_tensor_parallel";
constexpr const char* kTied = "--model.tie_embeddings";
constexpr const char* kDocuments = "--training.document_masking";

TestJob job(int ranks, std::initializer_list<const char*> flags = {}, int steps = 1) {
  TestJob result{.ranks = ranks, .steps = steps};
  for (const char* flag : flags) result = result.with(flag);
  return result;
}

TEST(Gradients, OnOneRank) {
  for (const char* mode :
       {"", kCompile, kFull, kPerOp, kBFloat16, kTied, kDocuments, "--model.norm_type=layernorm",
        "--model.norm_type=np_layernorm", "--model.rope_scaling=llama3.1", "--training.loss_chunk_tokens=5",
        "--training.global_batch_size=6", "--training.seq_len=2 --training.batch_size=1", kFloat8}) {
    expect_plain_gradients(job(1, {mode}));
  }
}

TEST(Gradients, WithGeneratedKernelsAndTiedEmbeddingsUnderFsdp) {
  expect_plain_gradients(job(3, {kGenerate, kTied}));
}

TEST(Gradients, UnderFsdp) {
  expect_plain_gradients(job(2));
  expect_plain_gradients(job(3, {kTied, "--training.global_batch_size=18"}));
  expect_plain_gradients(job(7, {kFloat8, "--training.batch_size=1"}));  // empty shards
}

TEST(Gradients, WithReplicas) {
  expect_plain_gradients(job(2, {kReplicas2, kTied, "--training.global_batch_size=12"}));
  expect_plain_gradients(
      job(6, {kReplicas2, kTied, "--training.batch_size=1 --training.global_batch_size=12"}));
  expect_plain_gradients(job(8, {kReplicas2, kTp2}));
}

TEST(Gradients, UnderTensorParallelism) {
  for (const char* mode :
       {"", kTied, kAsync, "--parallelism.enable_loss_parallel=false", "--model.ffn_dim=13",
        "--training.loss_chunk_tokens=10", "--training.seq_len=2 --training.batch_size=1"}) {
    expect_plain_gradients(job(2, {kTp2, mode}));
  }
  for (const char* recipe : {"", kDelayed, kRowwise, "--float8.recipe_name=rowwise_with_gw_hp"}) {
    expect_plain_gradients(job(4, {kTp2, kAsync, kFloat8, recipe}));
  }
}

// With the same tokens in each cast, only a value that falls on the other side of a rounding boundary can
// differ. Scales that were not shared between shards would round every value differently.
TEST(Gradients, InFloat8AreThoseOfOneRank) {
  for (const TestJob& mesh : {job(3, {kFloat8Gather}), job(4, {kTp2, kFloat8Gather}),
                              job(2, {kTp2, kAsync, kDelayed}), job(2, {kTp2, kAsync, kRowwise})}) {
    const std::optional<Outcome> many = run_job(mesh.with(kFloat8));
    const std::optional<Outcome> one = run_job(mesh.with(kFloat8).on_one_rank());
    if (one) expect_close(many->first_gradients, one->first_gradients, mesh.ranks == 3 ? 1e-6 : 0.04);
  }
}

TEST(Gradients, WithTheOutputInFloat8) {
  for (const char* mode : {"", kTied, kDelayed, kRowwise, "--training.loss_chunk_tokens=8"}) {
    expect_plain_gradients(job(1, {kFloat8, kFloat8Output, mode}));
    expect_plain_gradients(job(4, {kTp2, kFloat8, kFloat8Output, mode}));
  }
  const std::optional<Outcome> with = run_job(job(1, {kFloat8, kFloat8Output}));
  const std::optional<Outcome> without =
      run_job(job(1, {kFloat8, kFloat8Output, "--float8.include_output=false"}));
  EXPECT_TRUE(!with || with->losses != without->losses);
}

// The casts are the same, so only the order of the sums can differ.
TEST(Gradients, InFloat8WithoutTransposesAreThoseWithThem) {
  for (const TestJob& base : {job(1, {kFloat8, kCompile, kFull}), job(2, {kFloat8, kDelayed, kPerOp}, 3),
                              job(4, {kTp2, kAsync, kFloat8, kFloat8Output})}) {
    TestJob blackwell = base;
    blackwell.capability = 100;
    const std::optional<Outcome> actual = run_job(blackwell);
    const std::optional<Outcome> expected = run_job(base);
    if (actual) expect_close(actual->last_weights, expected->last_weights, 1e-5);
  }
}

// Each term and each sum is rounded to 8 bits, but rounding does not build up over accumulated batches.
TEST(Gradients, ReducedInBFloat16AreThoseOfFloat32ButForItsRounding) {
  for (const TestJob& base :
       {job(3, {kTied, "--training.global_batch_size=96"}), job(2, {kReplicas2}),
        job(8, {kReplicas2, kTp2, kAsync, kBFloat16, "--training.global_batch_size=16"}),
        job(2, {kBFloat16, kFloat8, "--training.global_batch_size=12"}),
        job(4, {"--parallelism.pipeline_parallel_degree=2 --training.global_batch_size=8", kTied})}) {
    const std::optional<Outcome> narrow = run_job(base.with("--training.mixed_precision_reduce=bfloat16"));
    const std::optional<Outcome> wide = run_job(base);
    if (!narrow) continue;
    EXPECT_NE(narrow->first_gradients, wide->first_gradients);
    expect_close(narrow->first_gradients, wide->first_gradients, 1.0 / 256);
  }
}

TEST(Gradients, UnderContextParallelism) {
  for (const char* mode : {"", kDocuments, "--parallelism.context_parallel_load_balancer=none"}) {
    expect_plain_gradients(job(3, {"--parallelism.context_parallel_degree=3", mode}));
  }
  expect_plain_gradients(job(8, {kCp2, kTp2, kAsync, kDocuments, kPerOp}));
}

// PyTorch's update, from the plain Llama's gradients.
void plain_update(const JobConfig& config, int step, NamedValues gradients, NamedValues& weights,
                  std::array<NamedValues, 2>& moments) {
  const double rate = config.optimizer.lr * std::array{0.5, 1.0, 0.75}.at(step - 1);
  double squares = 0;
  for (const auto& [name, values] : gradients) {
    for (const double value : values) squares += value * value;
  }
  EXPECT_GT(std::sqrt(squares), config.training.max_norm) << "clipping should act";
  for (auto& [name, weight] : weights) {
    for (NamedValues& moment : moments) moment[name].resize(weight.size());
    for (size_t i = 0; i < weight.size(); ++i) {
      double gradient = gradients[name][i] * config.training.max_norm / (std::sqrt(squares) + 1e-6);
      if (config.optimizer.name == "Adam") {
        gradient += 0.1 * weight[i];
      } else {
        weight[i] *= 1 - rate * 0.1;
      }
      const double mean = moments[0][name][i] = 0.9 * moments[0][name][i] + 0.1 * gradient;
      const double variance = moments[1][name][i] = 0.95 * moments[1][name][i] + 0.05 * gradient * gradient;
      weight[i] -= rate * mean / (1 - std::pow(0.9, step)) /
                   (std::sqrt(variance / (1 - std::pow(0.95, step))) + config.optimizer.eps);
    }
  }
}

TEST(Training, FollowsPlainAdamWithClipping) {
  // A large epsilon lets the clipping factor show, which Adam otherwise cancels.
  for (const char* optimizer : {"--optimizer.name=AdamW", "--optimizer.name=Adam"}) {
    const TestJob training = job(6, {kTp2, optimizer, "--training.max_norm=0.25 --optimizer.eps=1e-3"}, 3);
    const std::optional<Outcome> outcome = run_job(training);
    if (!outcome) continue;
    NamedValues weights = outcome->first_weights;
    std::array<NamedValues, 2> moments;
    for (int step = 1; step <= training.steps; ++step) {
      const PlainResult plain = plain_step(training, weights, outcome->batches[step - 1]);
      EXPECT_NEAR(outcome->losses[step - 1], plain.loss, 5e-6);
      plain_update(training.config(), step, plain.gradients, weights, moments);
    }
    expect_close(outcome->last_weights, weights, 2e-6);
  }
}

TEST(Training, ExemptsFromWeightDecayWhatItIsTold) {
  for (const std::string exempt : {"norms", "embeddings"}) {
    const std::optional<Outcome> decayed = run_job(job(2));
    const std::optional<Outcome> undecayed = run_job(job(2, {"--optimizer.weight_decay=0"}));
    const std::optional<Outcome> mixed = run_job(job(2).with("--optimizer.no_weight_decay=" + exempt));
    if (!mixed) continue;
    for (const auto& [name, weights] : mixed->last_weights) {
      const bool is_exempt =
          exempt == "norms" ? name.ends_with("norm.weight") : name == "tok_embeddings.weight";
      EXPECT_NE(decayed->last_weights.at(name), undecayed->last_weights.at(name)) << name;
      EXPECT_EQ(weights, (is_exempt ? undecayed : decayed)->last_weights.at(name)) << name;
    }
  }
}

TEST(Training, StartsFromTheSameWeightsOnEveryLayout) {
  std::vector<std::optional<Outcome>> outcomes;
  for (TestJob layout : {job(1), job(3), job(8, {kReplicas2, kTp2}), job(6, {kTp2})}) {
    layout.real_initialisation = true;
    outcomes.push_back(run_job(layout));
  }
  if (!outcomes[0]) return;
  for (const auto& outcome : outcomes) EXPECT_TRUE(outcome->first_weights == outcomes[0]->first_weights);
  const NamedValues& weights = outcomes[0]->first_weights;
  EXPECT_NE(weights.at("layers.0.attention.wq.weight"), weights.at("layers.1.attention.wq.weight"));
  EXPECT_NE(weights.at("layers.0.attention.wk.weight"), weights.at("layers.0.attention.wv.weight"));
}

TEST(Training, EachDelayedScaleIsDynamicInTheFirstStepOnly) {
  const TestJob dynamic = job(2, {kFloat8}, 3);
  const std::optional<Outcome> expected = run_job(dynamic);
  for (const std::string operand : {"input", "weight", "grad_output"}) {
    const std::optional<Outcome> delayed =
        run_job(dynamic.with("--float8.scaling_type_" + operand + "=delayed"));
    if (!delayed) continue;
    EXPECT_EQ(delayed->first_gradients, expected->first_gradients) << operand;
    EXPECT_NE(delayed->norms[1], expected->norms[1]) << operand;
    EXPECT_NEAR(delayed->losses[2], expected->losses[2], 0.15) << operand;
  }
}

TEST(Training, StopsChangingWeightsOnceAStepIsNotFinite) {
  const TestJob diverging = job(2, {"--optimizer.lr=1e30"});
  const std::optional<Outcome> one = run_job(diverging);
  const std::optional<Outcome> three = run_job({diverging.ranks, diverging.flags, 3});
  if (!one) return;
  EXPECT_FALSE(std::isfinite(three->losses[1] + three->norms[1]));
  EXPECT_TRUE(one->last_weights == three->last_weights);
}

TEST(SameBits, WithRecomputationAndFusion) {
  for (const TestJob& base :
       {job(2, {kBFloat16, kFloat8}, 2), job(2, {kTp2, kBFloat16, kFloat8, kRowwise}, 2),
        job(2, {kTp2, kFloat8, kDelayed}, 3), job(2, {kCp2, "--model.norm_type=layernorm"}, 2)}) {
    expect_same_bits(base, base.with(kFull));
    expect_same_bits(base, base.with(kPerOp).with(kCompile));
    expect_same_bits(base, base.with("--activation_checkpoint.mode=selective").with(kCompile));
  }
}

TEST(SameBits, WithGeneratedKernels) {
  const TestJob base = job(2, {kBFloat16, kFloat8}, 2);
  expect_same_bits(base, base.with(kGenerate).with(kFull));
}

TEST(SameBits, WithFloat8AllGatherAndPrecomputedScales) {
  for (const TestJob& base :
       {job(3, {kBFloat16, kFloat8}, 3), job(6, {kTp2, kFloat8}, 3),
        job(4, {kTp2, kBFloat16, kFloat8, kDelayed, "--training.global_batch_size=8"}, 4)}) {
    expect_same_bits(base, base.with("--float8.enable_fsdp_float8_all_gather=false"));
    expect_same_bits(base, base.with("--float8.precompute_float8_dynamic_scale_for_fsdp=false"));
  }
}

TEST(SameBits, HoweverSpareMemoryIsSpent) {
  for (const TestJob& base :
       {job(3, {kBFloat16, kFloat8, kTied, "--training.global_batch_size=18"}, 2),
        job(4, {kTp2, kAsync, kFloat8, kDelayed, kFloat8Output, "--training.global_batch_size=8"}, 3),
        job(4,
            {kFloat8,
             "--parallelism.pipeline_parallel_degree=2 --training.global_batch_size=8 --model.n_layers=4",
             "--parallelism.pipeline_parallel_schedule=zbv_zero_bubble --validation.enable"},
            2),
        job(1, {kFloat8, kCompile, "--training.global_batch_size=4"}, 2)}) {
    for (const JobConfig::MemoryUse& use :
         {JobConfig::MemoryUse{0, true, true}, {1, true, false}, {3, false, false}, {4, true, true}}) {
      TestJob fitted = base.with("--activation_checkpoint.mode=auto");
      fitted.memory_use = use;
      expect_same_bits(base, fitted);
    }
  }
}

TEST(SameBits, WhenWeightsAreGatheredAtOtherTimes) {
  const TestJob base = job(3, {kTied}, 2);
  for (const char* mode :
       {"--parallelism.fsdp_prefetch=false", "--parallelism.fsdp_reshard_after_forward=always",
        "--parallelism.fsdp_reshard_after_forward=never"}) {
    expect_same_bits(base, base.with(mode));
  }
}

TEST(SameBits, WhenStreamsStall) {
  const TestJob base =
      job(8, {kTp2, kReplicas2, kAsync, kFloat8, kFloat8Gather, kTied, "--training.global_batch_size=16"}, 2);
  TestJob stalled = base;
  stalled.delay_seed = 1;
  expect_same_bits(base, stalled);
}

TEST(SameBits, WhenAPipelinesStreamsStall) {
  for (const char* schedule : {"--parallelism.pipeline_parallel_schedule=interleaved_1f1b",
                               "--parallelism.pipeline_parallel_schedule=zbv_zero_bubble"}) {
    const TestJob base =
        job(8,
            {"--parallelism.pipeline_parallel_degree=2 --model.n_layers=4 --training.batch_size=3", schedule,
             kTp2, kFloat8, kDelayed, kTied},
            2);
    TestJob stalled = base;
    stalled.delay_seed = 1;
    expect_same_bits(base, stalled);
  }
}

// Later steps show that the stages are clipped together, and that the copies of a tied table stay alike.
TEST(Gradients, APipelineTrainsAsOneRankDoes) {
  for (const char* layout : {"--parallelism.pipeline_parallel_degree=3",
                             "--parallelism.pipeline_parallel_degree=2 --model.n_layers=4 "
                             "--parallelism.pipeline_parallel_schedule=interleaved_1f1b"}) {
    const TestJob piped = job(6, {layout, "--training.max_norm=0.1", kTied}, 4);
    const std::optional<Outcome> many = run_job(piped);
    const std::optional<Outcome> one = run_job(piped.on_one_rank());
    if (!many) continue;
    EXPECT_GT(many->norms.back(), 0.1);
    EXPECT_NEAR(many->norms.front(), one->norms.front(), 1e-4 * one->norms.front());
    expect_close(many->last_weights, one->last_weights, 1e-4);
  }
}

TEST(Gradients, APipelineCarriesWholeGradientsBetweenAccumulatedBatches) {
  for (const char* schedule : {"--parallelism.pipeline_parallel_schedule=1f1b",
                               "--parallelism.pipeline_parallel_schedule=zbv_zero_bubble"}) {
    const TestJob piped =
        job(6,
            {"--parallelism.pipeline_parallel_degree=2 --model.n_layers=4 --training.global_batch_size=18",
             schedule, kTied},
            2);
    const std::optional<Outcome> many = run_job(piped);
    const std::optional<Outcome> one = run_job(piped.on_one_rank());
    if (!many) continue;
    expect_close(many->first_gradients, one->first_gradients, 2e-5);
    expect_close(many->last_weights, one->last_weights, 1e-4);
  }
}

TEST(SameBits, WhenKernelAccessesAreChecked) {
  const TestJob base = job(2, {kBFloat16, kFloat8, kCompile, kDocuments});
  expect_same_bits(base, base.with("--debug.check_kernel_access"));
}

}  // namespace
}  // namespace titan::testing
