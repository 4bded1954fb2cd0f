#include <algorithm>
#include <array>
#include <limits>
#include <random>

#include "tests/cpu/cpu_fixture.h"
#include "tests/support/operation_check.h"
#include "torchtitan_cpp/base/error.h"

namespace titan::testing {
namespace {

using enum DType;

// The table's combinations of types and layouts, at another size.
std::vector<MatmulSpec> every_form(int64_t m, int64_t n, int64_t k) {
  std::vector<MatmulSpec> forms;
  for (const OperationCase& operation : operation_cases()) {
    const auto* spec = std::get_if<MatmulSpec>(&operation.spec);
    if (spec == nullptr) continue;
    MatmulSpec form = *spec;
    std::tie(form.m, form.n, form.k) = std::tie(m, n, k);
    if (std::ranges::find(forms, form) == forms.end()) forms.push_back(form);
  }
  return forms;
}

TEST(Matmul, SpansSeveralUnequalTilesAlongEachAxis) {
  const auto device = cpu_with_threads(2);
  for (const auto& [m, n, k] : {std::array{1061, 19, 6}, std::array{10, 1061, 7}, std::array{9, 18, 2101}}) {
    for (const MatmulSpec& spec : every_form(m, n, k)) EXPECT_TRUE(matches_reference(*device, spec));
  }
}

// On one thread, so that a single tile fills our own kernels' blocks and leaves an odd rest on each axis.
TEST(Matmul, PacksWholeBlocksAndTheirRests) {
  const auto device = cpu_with_threads(1);
  for (const MatmulSpec& spec : every_form(53, 405, 291)) EXPECT_TRUE(matches_reference(*device, spec));
}

TEST(Matmul, RandomSizesAndThreadCounts) {
  std::mt19937 engine(1);
  const auto up_to = [&](int most) { return std::uniform_int_distribution(1, most)(engine); };
  for (MatmulSpec spec : every_form(1, 1, 1)) {
    EXPECT_TRUE(matches_reference(*cpu_with_threads(2), spec));
    spec.m = up_to(200);
    spec.n = up_to(200);
    spec.k = up_to(300);
    EXPECT_TRUE(matches_reference(*cpu_with_threads(up_to(5)), spec));
  }
}

TEST(Matmul, NaNReachesItsRowOrColumnOnly) {
  const auto device = cpu_with_threads(1);
  for (const MatmulSpec& spec : every_form(20, 35, 17)) {
    KernelArguments arguments = random_arguments(spec, 1);
    arguments.inputs[0].set(40, std::numeric_limits<float>::quiet_NaN());
    arguments.inputs[1].set(100, std::numeric_limits<float>::quiet_NaN());
    EXPECT_TRUE(matches_reference(*device, spec, arguments));
  }
}

TEST(Matmul, RejectsTypesThatTheSpecForbids) {
  const auto device = cpu_with_threads(1);
  for (const MatmulSpec& spec :
       {MatmulSpec{2, 3, 4, kFloat32, kBFloat16}, MatmulSpec{2, 3, 4, kFloat32, kFloat32, kBFloat16}}) {
    EXPECT_THROW(run_kernel(*device, spec, random_arguments(spec, 1)), Error);
  }
}

}  // namespace
}  // namespace titan::testing
