#include <gtest/gtest.h>

#include "tests/cpu/cpu_fixture.h"
#include "tests/cpu_rows/scoped_compiler.h"
#include "tests/support/row_checks.h"
#include "tests/support/row_programs.h"
#include "tests/support/temporary_folder.h"

namespace titan::testing {
namespace {

// The parameter says whether to generate code.
class CpuRows : public ::testing::TestWithParam<bool> {
 protected:
  Device& device() { return *device_; }
  RunOptions options() const { return {.jit = GetParam(), .compile = {.cache_dir = cache_.path()}}; }

  // The interpreter has code for each instruction set.
  template <typename Body>
  void for_each_variant(const Body& body) {
    GetParam() ? body() : for_each_instruction_set(body);
  }

 private:
  TemporaryFolder cache_;
  std::unique_ptr<Device> device_ = cpu_with_threads(2);
};

TEST_P(CpuRows, RandomProgramsMatchTheReference) {
  check_random_row_programs(device(), options(), 0, GetParam() ? 12 : 600);
}

TEST_P(CpuRows, TrainingProgramsMatchTheReference) { check_training_row_programs(device(), options()); }

TEST_P(CpuRows, ConversionsMatchTheScalarOnes) {
  for_each_variant([&] { check_row_conversions(device(), options()); });
}

TEST_P(CpuRows, ExpAndLogAreAccurate) {
  for_each_variant([&] { check_row_exp_and_log(device(), options()); });
}

TEST_P(CpuRows, LongSumsAreAccurate) { check_long_row_sums(device(), options(), 1 << 22); }

TEST_P(CpuRows, TallGridsReduceExactly) { check_tall_row_reductions(device(), options()); }

TEST_P(CpuRows, SumsIgnoreTheirProgram) { check_row_sums_ignore_their_program(device(), options()); }

TEST_P(CpuRows, OutputsMayReplaceInputs) { check_row_outputs_in_place(device(), options()); }

INSTANTIATE_TEST_SUITE_P(, CpuRows, ::testing::Bool(),
                         [](const auto& each) { return each.param ? "Generated" : "Interpreted"; });

// Compares with the interpreter on one thread, at this processor's best instruction set.
class SameBits : public ::testing::Test {
 protected:
  void add(const KernelSpec& spec) {
    const auto& program = std::get<RowProgram>(spec);
    KernelArguments arguments = random_row_arguments(program, static_cast<uint32_t>(cases_.size()));
    std::vector<HostMatrix> outputs = run_kernel(*cpu_with_threads(1), program, arguments);
    cases_.push_back({program, std::move(arguments), std::move(outputs)});
  }

  void add_random(uint32_t first_seed, uint32_t count) {
    for (uint32_t i = 0; i < count; ++i) add(random_row_program(first_seed + i, Arithmetic::kAny));
  }

  void expect_same(int threads, bool jit) {
    const RunOptions options{.jit = jit, .compile = {.cache_dir = cache_.path()}};
    const auto device = cpu_with_threads(threads);
    for (const auto& [program, arguments, outputs] : cases_) {
      EXPECT_TRUE(same_bits(run_kernel(*device, program, arguments, options), outputs)) << describe(program);
    }
  }

 private:
  struct Case {
    RowProgram program;
    KernelArguments arguments;
    std::vector<HostMatrix> outputs;
  };

  TemporaryFolder cache_;
  std::vector<Case> cases_;
};

TEST_F(SameBits, AtAnyThreadCountAndInstructionSet) {
  add_random(1000, 150);
  for (const OperationCase& each : training_row_programs({1030, 96, 8, 1100, 2100})) add(each.spec);
  for_each_instruction_set([&] { expect_same(3, false); });
}

TEST_F(SameBits, InGeneratedCode) {
  add_random(2000, 60);
  for (const OperationCase& each : training_row_programs({130, 96, 8, 1100, 9000})) add(each.spec);
  expect_same(3, true);
}

#ifdef __x86_64__
TEST_F(SameBits, InGeneratedCodeWithNarrowerVectors) {
  add_random(3000, 12);
  for (const char* flag : {" -mno-avx512f", " -mno-avx"}) {
    const ScopedCompiler compiler(ScopedCompiler::working() + flag);
    expect_same(2, true);
  }
}
#endif

}  // namespace
}  // namespace titan::testing
