// What any device must do with RowPrograms. Each check reports through GoogleTest's expectations.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

#include "torchtitan_cpp/doctor/run_kernel.h"

namespace titan::testing {

// Any NaN matches any other.
::testing::AssertionResult same_bits(const std::vector<HostMatrix>& actual,
                                     const std::vector<HostMatrix>& expected);

// Random programs with these seeds give the reference's bits, on aligned and misaligned arguments in turn.
void check_random_row_programs(Device& device, RunOptions options, uint32_t first_seed, uint32_t count);

void check_training_row_programs(Device& device, const RunOptions& options);

// Every float8 and bfloat16 code, and both sides of every rounding boundary.
void check_row_conversions(Device& device, const RunOptions& options);

// Within two units in the last place, and right at the extremes.
void check_row_exp_and_log(Device& device, const RunOptions& options);

// Along each axis and both, for sums of `elements` terms.
void check_long_row_sums(Device& device, const RunOptions& options, int64_t elements);

// Exact reductions over grids so tall that each band has several rounds of rows, and the last is ragged.
void check_tall_row_reductions(Device& device, RunOptions options);

// A sum has the same bits alone, beside a row reduction, beside transposed stores, and misaligned.
void check_row_sums_ignore_their_program(Device& device, RunOptions options);

void check_row_outputs_in_place(Device& device, const RunOptions& options);

}  // namespace titan::testing
