#include <cmath>
#include <limits>
#include <random>

#include "tests/cpu/cpu_fixture.h"
#include "tests/support/attention_reference.h"
#include "tests/support/operation_check.h"
#include "tests/support/reference.h"

namespace titan::testing {
namespace {

constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

TEST(AttentionReference, BackwardMatchesFiniteDifferences) {
  const AttentionSpec forward{2, 3, 5, 4, 2, 3, DType::kFloat32, 4};
  AttentionSpec backward = forward;
  backward.backward = true;
  const std::vector<HostMatrix> random = random_arguments(backward, 1).inputs;
  AttentionInputs inputs{to_doubles(random[0]),
                         to_doubles(random[1]),
                         to_doubles(random[2]),
                         to_doubles(random[5]),
                         {1, 1, 4, 0, 3, 3}};
  const auto loss = [&] {
    const ExactArray out = attention_reference(forward, inputs)[0];
    double sum = 0;
    for (size_t i = 0; i < out.size(); ++i) sum += out[i].value * inputs.d_out[i];
    return sum;
  };
  constexpr double kStep = 0x1p-16;
  const std::vector<ExactArray> gradients = attention_reference(backward, inputs);
  const std::vector variables = {&inputs.q, &inputs.k, &inputs.v};
  for (size_t which = 0; which < variables.size(); ++which) {
    std::vector<double>& x = *variables[which];
    for (size_t i = 0; i < x.size(); ++i) {
      x[i] += kStep;
      const double above = loss();
      x[i] -= 2 * kStep;
      const double below = loss();
      x[i] += kStep;
      EXPECT_NEAR(gradients[which][i].value, (above - below) / (2 * kStep), 1e-8) << which << " " << i;
    }
  }
}

TEST(Attention, RandomShapesAndThreadCounts) {
  std::mt19937 engine(1);
  const auto up_to = [&](int64_t most) { return std::uniform_int_distribution<int64_t>(1, most)(engine); };
  for (int trial = 0; trial < 60; ++trial) {
    AttentionSpec spec{.batch = up_to(2), .q_len = up_to(140), .kv_heads = up_to(2), .head_dim = up_to(50)};
    spec.kv_len = spec.q_len + (trial % 3 == 0 ? up_to(100) : 0);
    spec.heads = spec.kv_heads * up_to(3);
    spec.dtype = up_to(4) == 1 ? DType::kBFloat16 : DType::kFloat32;
    spec.max_documents = up_to(2) == 1 ? spec.batch * up_to(20) : 0;
    spec.backward = trial % 2 == 1;
    const auto device = cpu_with_threads(static_cast<int>(up_to(5)));
    EXPECT_TRUE(matches_reference(*device, spec, random_arguments(spec, trial)));
  }
}

// The first column moves every score of a key alike.
TEST(Attention, SurvivesScoresThatWouldOverflowTheExponential) {
  for (const bool backward : {false, true}) {
    const AttentionSpec spec{1, 150, 150, 1, 1, 16, DType::kFloat32, 0, backward};
    for (const float score : {-200.0F, 200.0F}) {
      KernelArguments arguments = random_arguments(spec, 1);
      for (int64_t row = 0; row < spec.q_len; ++row) {
        arguments.inputs[0].set(row * spec.head_dim, 4);
        arguments.inputs[1].set(row * spec.head_dim, row < 70 ? score : score + 20);
      }
      // Each of a score's 16 sums is rounded by up to 2^-16.
      EXPECT_TRUE(matches_reference(*cpu_with_threads(1), spec, arguments,
                                    {.tolerances = {.float32_attention = 0x1p-12}}));
    }
  }
}

TEST(Attention, NaNReachesEveryQueryThatSeesIt) {
  const AttentionSpec spec{1, 100, 100, 2, 2, 16};
  const auto device = cpu_with_threads(1);
  for_each_instruction_set([&] {
    for (const auto& [input, row] : {std::pair{0, 45}, std::pair{1, 0}, std::pair{1, 70}, std::pair{2, 0}}) {
      KernelArguments arguments = random_arguments(spec, 1);
      arguments.inputs[input].set(row * spec.heads * spec.head_dim + 3, kNaN);
      EXPECT_TRUE(matches_reference(*device, spec, arguments)) << "input " << input << ", row " << row;
    }
  });
}

TEST(Attention, NaNReachesEachGradient) {
  const AttentionSpec spec{1, 100, 100, 1, 1, 16, DType::kFloat32, 0, true};
  for (const int input : {0, 1, 5}) {
    KernelArguments arguments = random_arguments(spec, 1);
    arguments.inputs[input].set(50 * spec.head_dim, kNaN);
    for (const HostMatrix& gradient : run_operation(*cpu_with_threads(1), spec, arguments)) {
      EXPECT_TRUE(std::isnan(gradient.get(50, 0))) << "input " << input;
    }
  }
}

// A product with a zero probability would let the NaN through.
TEST(Attention, SkipsTheKeysOfEarlierDocuments) {
  const AttentionSpec spec{1, 200, 200, 1, 1, 16, DType::kFloat32, 2};
  KernelArguments arguments = random_arguments(spec, 1);
  for (int64_t query = 0; query < spec.q_len; ++query) arguments.inputs[3].set(query, query < 96 ? 0 : 96);
  arguments.inputs[2].set(0, kNaN);
  EXPECT_TRUE(matches_reference(*cpu_with_threads(1), spec, arguments));
}

TEST(Attention, WorkspaceGrowsLinearlyWithTheSequence) {
  const auto workspace_bytes = [](int64_t length) {
    const std::vector<KernelRequest> requests = {
        {AttentionSpec{1, length, length, 8, 2, 64, DType::kFloat32, 0, true}}};
    CompileReport report;
    const auto device = cpu_with_threads(4);
    return device->prepare(requests, {}, report)[0]->workspace_bytes();
  };
  EXPECT_LE(workspace_bytes(1 << 16), 16 * workspace_bytes(1 << 12));
}

}  // namespace
}  // namespace titan::testing
