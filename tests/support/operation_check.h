// Compares an operation on any device with its reference. To run the whole table:
//
//   class Operation : public ::testing::TestWithParam<OperationCase> {};
//   TEST_P(Operation, MatchesReference) { EXPECT_TRUE(matches_reference(device, GetParam().spec)); }
//   INSTANTIATE_TEST_SUITE_P(Table, Operation, ::testing::ValuesIn(operation_cases()), case_name);
#pragma once

#include <gtest/gtest.h>

#include <ostream>
#include <string>

#include "torchtitan_cpp/doctor/operation_cases.h"

namespace titan {

// NOLINTNEXTLINE(readability-identifier-naming): GoogleTest looks for this name
inline void PrintTo(const OperationCase& operation, std::ostream* out) { *out << operation.name; }

namespace testing {

// The error allowed before an output is rounded to its type, as a share of Exact::magnitude.
struct Tolerances {
  double float32 = 0x1p-20;
  double float32_attention = 0x1p-18;  // a score's rounding error is magnified by the exponential
  double bfloat16_attention = 0x1p-8;  // the saved output is rounded, and on a GPU the probabilities too
  double float8_matmul = 0x1p-20;      // tensor cores keep fewer bits, and need more
};

struct CheckOptions {
  RunOptions run;
  Tolerances tolerances;
};

// NaN must be where the reference has it, and only there.
::testing::AssertionResult matches_reference(Device& device, const KernelSpec& spec,
                                             const KernelArguments& arguments,
                                             const CheckOptions& options = {});

// With random arguments.
::testing::AssertionResult matches_reference(Device& device, const KernelSpec& spec,
                                             const CheckOptions& options = {});

inline std::string case_name(const ::testing::TestParamInfo<OperationCase>& info) { return info.param.name; }

}  // namespace testing
}  // namespace titan
