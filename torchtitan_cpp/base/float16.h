// IEEE half precision, which is only ever stored in files. Not _Float16: g++ lacks that before 12 on x86, and
// before 13 on Arm.
#pragma once

#include <cstdint>

namespace titan {

// Exact.
float from_float16(uint16_t bits);

// Rounds to nearest even, and overflows to infinity. NaN stays NaN.
uint16_t to_float16(float value);

}  // namespace titan
