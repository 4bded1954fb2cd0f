#include "tests/cpu/cpu_fixture.h"
#include "tests/support/operation_check.h"

namespace titan::testing {
namespace {

TEST(ScatterAdd, AddsInOrderAtAnyThreadCount) {
  const ScatterAddSpec spec{{900, 301}, 7};
  const KernelArguments arguments = random_arguments(spec, 1);
  HostMatrix expected({spec.table_rows, spec.rows.cols});
  for (int64_t row = 0; row < spec.rows.rows; ++row) {
    const auto id = static_cast<int64_t>(arguments.inputs[1].get(row));
    if (id < 0 || id >= spec.table_rows) continue;
    for (int64_t col = 0; col < spec.rows.cols; ++col) {
      expected.set(id * spec.rows.cols + col, expected.get(id, col) + arguments.inputs[0].get(row, col));
    }
  }
  for (const int threads : {1, 2, 4}) {
    EXPECT_TRUE(run_kernel(*cpu_with_threads(threads), spec, arguments)[0] == expected) << threads;
  }
}

}  // namespace
}  // namespace titan::testing
