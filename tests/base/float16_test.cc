#include "torchtitan_cpp/base/float16.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

namespace titan {
namespace {

constexpr int kHalfInfinity = 0x7C00;

// By the standard's definition. Infinity's code gives 65536, where rounding takes it to lie.
float half_magnitude(int code) {
  const int exponent = code >> 10;
  const int mantissa = code & 1023;
  return static_cast<float>(exponent == 0 ? std::ldexp(mantissa, -24)
                                          : std::ldexp(1024 + mantissa, exponent - 25));
}

TEST(Float16, EveryValueSurvives) {
  for (int code = 0; code <= 0xFFFF; ++code) {
    const float value = from_float16(code);
    if (std::isnan(value)) {
      ASSERT_GT(to_float16(value) & 0x7FFF, kHalfInfinity) << code;
    } else {
      ASSERT_EQ(to_float16(value), code);
    }
  }
}

TEST(Float16, RoundsToNearestEvenBetweenAllNeighbours) {
  for (int low = 0; low < kHalfInfinity; ++low) {
    const float middle = (half_magnitude(low) + half_magnitude(low + 1)) / 2;
    ASSERT_EQ(to_float16(std::nextafter(middle, 0.0F)), low);
    ASSERT_EQ(to_float16(middle), low + low % 2);
    ASSERT_EQ(to_float16(-middle), 0x8000 + low + low % 2);
    ASSERT_EQ(to_float16(std::nextafter(middle, INFINITY)), low + 1);
  }
}

TEST(Float16, OverflowsAndUnderflows) {
  EXPECT_EQ(to_float16(std::numeric_limits<float>::max()), kHalfInfinity);
  EXPECT_EQ(to_float16(-std::numeric_limits<float>::denorm_min()), 0x8000);
}

}  // namespace
}  // namespace titan
