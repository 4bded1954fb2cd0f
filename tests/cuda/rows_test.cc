// The source generated for RowPrograms, run by the stand-ins. They take its portable branches, not the PTX.
#include <cmath>

#include "tests/cuda/cuda_fixture.h"
#include "tests/support/row_checks.h"
#include "tests/support/row_reference.h"
#include "torchtitan_cpp/graph/row_builder.h"

namespace titan::testing {
namespace {

using CudaRows = CudaTest;

TEST_F(CudaRows, RandomProgramsMatchTheReference) { check_random_row_programs(*open(), cached().run, 0, 24); }

TEST_F(CudaRows, TrainingProgramsMatchTheReference) { check_training_row_programs(*open(), cached().run); }

TEST_F(CudaRows, ConversionsMatchTheScalarOnes) { check_row_conversions(*open(), cached().run); }

TEST_F(CudaRows, LongSumsAreAccurate) { check_long_row_sums(*open(), cached().run, 1 << 21); }

TEST_F(CudaRows, TallGridsReduceExactly) { check_tall_row_reductions(*open(), cached().run); }

TEST_F(CudaRows, SumsIgnoreTheirProgram) { check_row_sums_ignore_their_program(*open(), cached().run); }

TEST_F(CudaRows, OutputsMayReplaceInputs) { check_row_outputs_in_place(*open(), cached().run); }

// The sum of exponentials is taken against a running maximum, over a row that registers do not hold.
TEST_F(CudaRows, ALongSoftmaxSurvivesRisingFallingAndMaskedLogits) {
  constexpr int64_t kCols = 70'001;
  RowBuilder b({Matrix{4, kCols}});
  const Expr shifted = b.input(0) - row_max(b.input(0));
  b.store(log(row_sum(exp(shifted))), DType::kFloat32);
  const RowProgram program = b.finish();
  KernelArguments arguments = random_arguments(program, 1);
  HostMatrix& logits = arguments.inputs[0];
  for (int64_t col = 0; col < kCols; ++col) {
    const auto ramp = static_cast<float>(col) / 64;
    logits.set(col, ramp);
    logits.set(kCols + col, -1e4F - ramp);
    if (col < kCols - 3) logits.set(2 * kCols + col, -INFINITY);
  }
  const HostMatrix actual = run_kernel(*open(), program, arguments, cached().run).at(0);
  const HostMatrix expected = row_reference(program, arguments).at(0);
  for (int row = 0; row < 4; ++row) EXPECT_NEAR(actual.get(row), expected.get(row), 2e-6) << row;
  logits.set(3 * kCols + 5, NAN);
  EXPECT_TRUE(std::isnan(run_kernel(*open(), program, arguments, cached().run).at(0).get(3)));
}

}  // namespace
}  // namespace titan::testing
