#include "tests/cpu/cpu_fixture.h"
#include "tests/support/operation_check.h"

namespace titan::testing {
namespace {

class Operation : public ::testing::TestWithParam<OperationCase> {};

TEST_P(Operation, MatchesReferenceWithEachInstructionSet) {
  const auto device = cpu_with_threads(1);
  for_each_instruction_set([&] { EXPECT_TRUE(matches_reference(*device, GetParam().spec)); });
}

TEST_P(Operation, MatchesReferenceWhenThreadedAndMisaligned) {
  EXPECT_TRUE(matches_reference(*cpu_with_threads(3), GetParam().spec, {.run = {.misalign = true}}));
}

// Recomputation gives a kernel the same values at other addresses.
TEST_P(Operation, RepeatsBitForBitAtAnyAddress) {
  const auto device = cpu_with_threads(3);
  const KernelSpec& spec = GetParam().spec;
  const KernelArguments arguments = random_arguments(spec, 2);
  EXPECT_TRUE(run_operation(*device, spec, arguments) ==
              run_operation(*device, spec, arguments, {.misalign = true}));
}

INSTANTIATE_TEST_SUITE_P(Table, Operation, ::testing::ValuesIn(operation_cases()), case_name);

}  // namespace
}  // namespace titan::testing
