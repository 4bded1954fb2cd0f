#include "torchtitan_cpp/base/dtype.h"

#include <gtest/gtest.h>

#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <random>
#include <vector>

namespace titan {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// A format as its standard defines it, without any of the product's code.
struct Format {
  DType dtype;
  int exponent_bits;
  int mantissa_bits;
  int largest_finite_code;

  int sign_bit() const { return 1 << (exponent_bits + mantissa_bits); }

  // Of a code without a sign, as if no exponent were reserved.
  double value(int code) const {
    const int bias = (1 << (exponent_bits - 1)) - 1;
    const int exponent = code >> mantissa_bits;
    const double fraction = (code % (1 << mantissa_bits)) / std::pow(2.0, mantissa_bits);
    return exponent == 0 ? fraction * std::pow(2.0, 1 - bias)
                         : (1 + fraction) * std::pow(2.0, exponent - bias);
  }

  // The nearest finite code, or of two the even one.
  int search(float x) const {
    const double magnitude = std::min<double>(std::abs(x), value(largest_finite_code));
    int best = 0;
    for (int code = 1; code <= largest_finite_code; ++code) {
      const double gain = std::abs(value(best) - magnitude) - std::abs(value(code) - magnitude);
      if (gain > 0 || (gain == 0 && code % 2 == 0)) best = code;
    }
    return best + (std::signbit(x) ? sign_bit() : 0);
  }

  int encode(float x) const {
    uint8_t byte = 0;
    uint16_t half = 0;
    store_element(dtype, is_float8(dtype) ? static_cast<void*>(&byte) : &half, 0, x);
    return byte + half;
  }

  float decode(int code) const {
    const auto byte = static_cast<uint8_t>(code);
    const auto half = static_cast<uint16_t>(code);
    return load_element(dtype, is_float8(dtype) ? static_cast<const void*>(&byte) : &half, 0);
  }
};

constexpr Format kE4M3{DType::kFloat8E4M3, 4, 3, 0x7e};
constexpr Format kE5M2{DType::kFloat8E5M2, 5, 2, 0x7b};
constexpr Format kBFloat16{DType::kBFloat16, 8, 7, 0x7f7f};

TEST(DType, EveryFiniteCodeHasItsValueAndSurvivesARoundTrip) {
  for (const Format& format : {kE4M3, kE5M2, kBFloat16}) {
    for (int code = 0; code <= format.largest_finite_code; ++code) {
      ASSERT_EQ(format.decode(code), format.value(code));
      ASSERT_EQ(format.decode(code + format.sign_bit()), -format.value(code));
      ASSERT_EQ(format.encode(format.decode(code)), code);
      ASSERT_EQ(format.encode(format.decode(code + format.sign_bit())), code + format.sign_bit());
    }
  }
}

TEST(DType, ReservedCodesAreInfinityOrNaN) {
  for (const Format& format : {kE4M3, kE5M2, kBFloat16}) {
    int code = format.largest_finite_code + 1;
    if (format.dtype != DType::kFloat8E4M3) {
      EXPECT_EQ(format.decode(code), kInfinity);
      EXPECT_EQ(format.decode(code + format.sign_bit()), -kInfinity);
      ++code;
    }
    for (; code < format.sign_bit(); ++code) {
      EXPECT_TRUE(std::isnan(format.decode(code)) && std::isnan(format.decode(code + format.sign_bit())));
    }
  }
}

TEST(DType, Float8RoundsAndSaturatesAsASearchDoes) {
  std::mt19937 engine(1);
  for (const Format& format : {kE4M3, kE5M2}) {
    EXPECT_EQ(float8_max(format.dtype), format.value(format.largest_finite_code));
    std::vector<float> samples = {kInfinity, std::numeric_limits<float>::max(),
                                  std::numeric_limits<float>::denorm_min()};
    for (int code = 0; code <= format.largest_finite_code; ++code) {
      const auto middle = static_cast<float>((format.value(code) + format.value(code + 1)) / 2);
      samples.insert(samples.end(),
                     {std::nextafter(middle, 0.0F), middle, std::nextafter(middle, kInfinity)});
    }
    for (int i = 0; i < 1000; ++i)
      samples.push_back(std::exp2(std::uniform_real_distribution(-20.0F, 18.0F)(engine)));
    for (const float x : samples) {
      ASSERT_EQ(format.encode(x), format.search(x)) << x;
      ASSERT_EQ(format.encode(-x), format.search(-x)) << -x;
    }
  }
}

// Past the last boundary lies infinity's code.
TEST(DType, BFloat16RoundsEveryBoundaryToEven) {
  for (int code = 0; code <= kBFloat16.largest_finite_code; ++code) {
    const auto middle = static_cast<float>((kBFloat16.value(code) + kBFloat16.value(code + 1)) / 2);
    ASSERT_EQ(kBFloat16.encode(std::nextafter(middle, 0.0F)), code);
    ASSERT_EQ(kBFloat16.encode(middle), code + code % 2);
    ASSERT_EQ(kBFloat16.encode(-middle), code + code % 2 + kBFloat16.sign_bit());
    ASSERT_EQ(kBFloat16.encode(std::nextafter(middle, kInfinity)), code + 1);
  }
  EXPECT_EQ(round_to(DType::kBFloat16, -kInfinity), -kInfinity);
}

TEST(DType, NaNStaysNaNWhateverItsPayload) {
  for (const Format& format : {kE4M3, kE5M2, kBFloat16}) {
    for (const uint32_t bits : {0x7fc00000U, 0x7f800001U, 0x7fffffffU, 0xffffffffU}) {
      EXPECT_TRUE(std::isnan(round_to(format.dtype, std::bit_cast<float>(bits))));
    }
  }
}

TEST(DType, AStoreTouchesOnlyItsElement) {
  std::array<int32_t, 3> integers = {7, 7, 7};
  store_element(DType::kInt32, integers.data(), 1, -2.5F);
  EXPECT_EQ(integers, (std::array{7, -2, 7}));
  std::array<uint16_t, 3> halves = {7, 7, 7};
  store_element(DType::kBFloat16, halves.data(), 1, 1);
  EXPECT_EQ(halves, (std::array<uint16_t, 3>{7, 0x3f80, 7}));
}

}  // namespace
}  // namespace titan
