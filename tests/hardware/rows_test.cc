// Generated kernels on a real GPU, where they take the PTX branches that the stand-ins cannot run. The bundle
// carries this program. TITAN_TEST_DEVICE names a device that must exist; without it, no GPU means a skip.
#include <cstdlib>

#include "tests/support/row_checks.h"
#include "torchtitan_cpp/backends/loader/gpu_choice.h"
#include "torchtitan_cpp/backends/loader/open_device.h"

namespace titan::testing {
namespace {

class HardwareRows : public ::testing::Test {
 protected:
  void SetUp() override {
    const char* choice = std::getenv("TITAN_TEST_DEVICE");
    const GpuProbe gpus = probe_gpus();
    if (choice == nullptr && gpus.count == 0) GTEST_SKIP() << gpus.why_none;
    device_ = open_device(choice == nullptr ? "cuda" : choice, {});
  }

  std::unique_ptr<Device> device_;
};

TEST_F(HardwareRows, ConversionsMatchTheScalarOnes) { check_row_conversions(*device_, {}); }

TEST_F(HardwareRows, TrainingProgramsMatchTheReference) { check_training_row_programs(*device_, {}); }

TEST_F(HardwareRows, RandomProgramsMatchTheReference) { check_random_row_programs(*device_, {}, 0, 24); }

TEST_F(HardwareRows, LongSumsAreAccurate) { check_long_row_sums(*device_, {}, 1 << 21); }

TEST_F(HardwareRows, TallGridsReduceExactly) { check_tall_row_reductions(*device_, {}); }

TEST_F(HardwareRows, SumsIgnoreTheirProgram) { check_row_sums_ignore_their_program(*device_, {}); }

TEST_F(HardwareRows, OutputsMayReplaceInputs) { check_row_outputs_in_place(*device_, {}); }

}  // namespace
}  // namespace titan::testing
