// Small arithmetic on sizes, and how sizes are shown.
#pragma once

#include <cstdint>
#include <string>

namespace titan {

constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t multiple) { return ceil_div(value, multiple) * multiple; }

// "1.50GiB"
std::string format_bytes(int64_t bytes);

// "8,030,261,248"
std::string format_count(int64_t count);

// Rounded, so that it prints briefly.
double significant_digits(double value, int digits);

}  // namespace titan
