// Muon against its definition in float64, stochastic rounding, and the ways to save memory against their
// absence.
#include <cmath>
#include <numeric>

#include "tests/gradients/draw.h"
#include "torchtitan_cpp/train/job_graphs.h"

namespace titan::testing {
namespace {

constexpr const char* kInBackward = "--optimizer.early_step_in_backward";
constexpr const char* kUnclipped = "--training.max_norm=inf";

using Values = std::vector<double>;

// x <- (a + b G + c G G) x with G = x x^T, whichever side is longer.
Values plain_orthogonalize(Values x, int64_t rows, int64_t cols) {
  const double norm = std::max(std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0)), 1e-7);
  for (double& value : x) value /= norm;
  for (int iteration = 0; iteration < 5; ++iteration) {
    Values gram(rows * rows);
    for (int64_t at = 0; at < rows * rows; ++at)
      gram[at] =
          std::inner_product(&x[at / rows * cols], &x[at / rows * cols] + cols, &x[at % rows * cols], 0.0);
    const auto times_gram = [&](const Values& y) {
      Values product(y.size());
      for (int64_t at = 0; at < rows * cols; ++at) {
        for (int64_t k = 0; k < rows; ++k)
          product[at] += gram[at / cols * rows + k] * y[k * cols + at % cols];
      }
      return product;
    };
    const Values once = times_gram(x);
    const Values twice = times_gram(once);
    for (size_t i = 0; i < x.size(); ++i) x[i] = 3.4445 * x[i] - 4.7750 * once[i] + 2.0315 * twice[i];
  }
  return x;
}

// One step of a matrix, as torch.optim.Muon's documentation defines it.
void plain_muon(const Parameter& matrix, double rate, double momentum, Values gradient, Values& buffer,
                Values& weight) {
  buffer.resize(weight.size());
  for (size_t i = 0; i < weight.size(); ++i) {
    buffer[i] = momentum * buffer[i] + gradient[i];
    gradient[i] += momentum * buffer[i];
  }
  Values direction;
  const int64_t each = matrix.rows_each() * matrix.cols;  // an expert's, if it has several
  for (auto first = gradient.begin(); first != gradient.end(); first += each)
    std::ranges::copy(plain_orthogonalize({first, first + each}, matrix.rows_each(), matrix.cols),
                      std::back_inserter(direction));
  const double scale = 0.2 * std::sqrt(std::max(matrix.rows_each(), matrix.cols));
  for (size_t i = 0; i < weight.size(); ++i) weight[i] -= rate * (0.1 * weight[i] + scale * direction[i]);
}

bool is_block_matrix(const Parameter& parameter) {
  return parameter.name.starts_with("layers.") && parameter.cols > 1;
}

NamedValues change_of(const std::string& name, const NamedValues& before, Values after) {
  for (size_t i = 0; i < after.size(); ++i) after[i] -= before.at(name)[i];
  return {{name, after}};
}

// The job's own gradients go in, so only the optimizer is compared.
void expect_plain_first_muon_step(TestJob job) {
  job.steps = 1;
  job = job.with("--optimizer.lr=0.2 --training.mixed_precision_param=float32");
  SCOPED_TRACE(std::to_string(job.ranks) + " ranks, " + job.flags);
  const std::optional<Outcome> muon = run_job(job.with("--optimizer.name=Muon"));
  const std::optional<Outcome> adam = run_job(job);
  if (!muon) return;
  for (const Parameter& parameter : build_tuned_model(job.args(), job.config()).parameters) {
    const std::string& name = parameter.name;
    if (parameter.frozen || parameter.is_vector() || !name.starts_with("layers.")) {
      EXPECT_EQ(muon->last_weights.at(name), adam->last_weights.at(name)) << name;
      continue;
    }
    Values weight = muon->first_weights.at(name);
    Values buffer;
    plain_muon(parameter, 0.1, 0.95, muon->first_gradients.at(name), buffer, weight);
    expect_close(change_of(name, muon->first_weights, muon->last_weights.at(name)),
                 change_of(name, muon->first_weights, weight), 2e-4);
  }
}

TEST(Muon, OrthogonalisesWholeMatricesOnAnyMesh) {
  for (int seed = 0; seed < count_draws(30); ++seed) {
    Draw draw(seed, seed % 3 == 2);
    const TestJob job = seed % 2 == 0 ? draw.job() : draw.tuning_job();
    expect_plain_first_muon_step(job);
  }
}

TEST(Muon, TakesEveryFamilysMatricesApart) {
  int seed = 0;
  for (const Recording& recording : recordings()) {
    for (int round = 0; round < (recording.has_experts() ? count_draws(6) : 1); ++round) {
      Draw draw(++seed, round % 3 == 2, &recording);
      expect_plain_first_muon_step(draw.job());
    }
  }
}

// With a huge epsilon, AdamW only decays the rest.
TEST(Muon, FollowsItsMomentumUnderClipping) {
  const TestJob job{
      .ranks = 8,
      .flags =
          "--optimizer.name=Muon --optimizer.momentum=0.8 --optimizer.eps=1e30 --training.max_norm=0.25 "
          "--parallelism.tensor_parallel_degree=2 --parallelism.data_parallel_replicate_degree=2",
      .steps = 3};
  const std::optional<Outcome> outcome = run_job(job);
  if (!outcome) return;
  NamedValues weights = outcome->first_weights;
  NamedValues buffers;
  for (int step = 0; step < job.steps; ++step) {
    const double rate = 0.01 * std::array{0.5, 1.0, 0.75}.at(step);
    NamedValues gradients = plain_step(job, weights, outcome->batches[step]).gradients;
    for (const Parameter& each : build_model(job.args(), {}).parameters) {
      for (double& value : gradients.at(each.name)) value *= 0.25 / outcome->norms[step];
      if (is_block_matrix(each)) {
        plain_muon(each, rate, 0.8, gradients.at(each.name), buffers[each.name], weights.at(each.name));
      } else {
        for (double& value : weights.at(each.name)) value *= 1 - rate * 0.1;
      }
    }
  }
  expect_close(outcome->last_weights, weights, 2e-6);
}

// With a huge epsilon the weights only decay, so what is rounded is the same on every layout.
TEST(StochasticRounding, DependsOnTheSeedButNotOnTheLayout) {
  for (int seed = 0; seed < count_draws(16); ++seed) {
    Draw draw(seed, seed % 2 == 1);
    TestJob job =
        draw.job().with("--training.dtype=bfloat16 --optimizer.eps=1e30 --optimizer.weight_decay=0.3");
    job.steps = 2;
    const std::optional<Outcome> outcome = run_job(job);
    const std::optional<Outcome> alone = run_job(job.on_one_rank());
    const std::optional<Outcome> reseeded = run_job(job.on_one_rank().with("--debug.seed=77"));
    if (!outcome) continue;
    EXPECT_TRUE(outcome->last_weights == alone->last_weights) << job.flags;
    EXPECT_TRUE(reseeded->first_weights == alone->first_weights);
    EXPECT_FALSE(reseeded->last_weights == alone->last_weights) << job.flags;
  }
}

TEST(StochasticRounding, LongAccumulationKeepsItsLateTerms) {
  // To nearest, a sum of 1,024 like terms would stop growing after 256 or 512 of them.
  const TestJob job{.flags =
                        "--training.dtype=bfloat16 --training.batch_size=1 --training.global_batch_size=1024 "
                        "--training.seq_len=2 --model.n_layers=1 --model.vocab_size=3"};
  const std::optional<Outcome> outcome = run_job(job);
  if (!outcome) return;
  const NamedValues exact = plain_step(job, outcome->first_weights, outcome->batches[0]).gradients;
  double overlap = 0;
  double squares = 0;
  for (const auto& [name, values] : exact) {
    overlap +=
        std::inner_product(values.begin(), values.end(), outcome->first_gradients.at(name).begin(), 0.0);
    squares += std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
  }
  EXPECT_NEAR(overlap / squares, 1, 0.01);
}

TEST(StochasticRounding, Bfloat16GradientsAreThePlainOnesOnAnyMesh) {
  for (int seed = 0; seed < count_draws(24); ++seed) {
    Draw draw(seed, seed % 2 == 1);
    const TestJob job = draw.job().with(
        "--training.dtype=bfloat16 --training.mixed_precision_param=float32 "
        "--float8.enable_float8_linear=false");
    SCOPED_TRACE(std::to_string(job.ranks) + " ranks, " + job.flags);
    if (const std::optional<Outcome> outcome = run_job(job))
      expect_close(outcome->first_gradients,
                   plain_step(job, outcome->first_weights, outcome->batches[0]).gradients, 0.02);
  }
}

TEST(SameBits, WithStateAndActivationsOffloaded) {
  for (int seed = 0; seed < count_draws(30); ++seed) {
    Draw draw(seed, seed % 2 == 1);
    TestJob job = draw.optimizer_job();
    if (seed % 3 == 0) job = job.with(kInBackward).with(kUnclipped);
    expect_same_bits(job, job.with("--training.enable_cpu_offload --activation_checkpoint.offload"));
  }
}

// In bfloat16 it saves the gradient's last rounding, so there it is only close.
TEST(SameBits, WithTheOptimizerInTheBackwardPass) {
  for (int seed = 100; seed < 100 + count_draws(30); ++seed) {
    Draw draw(seed, seed % 2 == 1);
    const TestJob job = draw.optimizer_job().with(kUnclipped);
    std::optional<Outcome> late = run_job(job);
    const std::optional<Outcome> early = run_job(job.with(kInBackward));
    if (!late) continue;
    late->first_gradients.clear();
    if (job.config().training.dtype == "float32") {
      EXPECT_TRUE(late == early) << job.flags;
    } else {
      EXPECT_EQ(early->losses[0], late->losses[0]) << job.flags;
      EXPECT_NEAR(early->norms[0] / late->norms[0], 1, 0.005) << job.flags;
    }
  }
}

}  // namespace
}  // namespace titan::testing
