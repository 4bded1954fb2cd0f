#include "torchtitan_cpp/base/float16.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace titan {

float from_float16(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16U;
  const uint32_t exponent = (bits >> 10U) & 0x1FU;
  const uint32_t mantissa = bits & 0x3FFU;
  if (exponent == 0)
    return std::copysign(static_cast<float>(mantissa) * 0x1p-24F, std::bit_cast<float>(sign));
  const uint32_t wide_exponent = exponent == 0x1FU ? 0xFFU : exponent + 127 - 15;
  return std::bit_cast<float>(sign | (wide_exponent << 23U) | (mantissa << 13U));
}

uint16_t to_float16(float value) {
  const uint32_t sign = std::signbit(value) ? 0x8000U : 0U;
  if (std::isnan(value)) return sign | 0x7E00U;
  const float magnitude = std::min(std::abs(value), 0x1p16F);  // which has infinity's code
  if (magnitude < 0x1p-14F) return sign | static_cast<uint32_t>(std::nearbyint(magnitude * 0x1p24F));
  // A mantissa that rounds up carries into the exponent.
  const uint32_t bits = std::bit_cast<uint32_t>(magnitude) - ((127U - 15U) << 23U);
  return sign | ((bits + 0xFFFU + ((bits >> 13U) & 1U)) >> 13U);
}

}  // namespace titan
