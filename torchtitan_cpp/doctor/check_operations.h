// Compares a device's operations with the CPU's.
#pragma once

#include <optional>
#include <string>

#include "torchtitan_cpp/doctor/operation_cases.h"

namespace titan {

// The error allowed, as a share of an output's largest value, beyond one step of a bfloat16 output.
double tolerance_of(const KernelSpec& spec);

// Describes the first element that is too far off, if any is. NaN is always too far off.
std::optional<std::string> first_difference(const HostMatrix& actual, const HostMatrix& expected,
                                            double tolerance);

// Runs the case on both devices, and describes how `device` differs or why it failed.
std::optional<std::string> check_operation(Device& device, Device& cpu, const KernelSpec& spec,
                                           const CompileOptions& compile);

}  // namespace titan
