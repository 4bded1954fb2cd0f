// The source generated for RowPrograms, run by the stand-ins. They take its portable branches, not the PTX.
#include "tests/cuda/cuda_fixture.h"
#include "tests/support/row_checks.h"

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

}  // namespace
}  // namespace titan::testing
