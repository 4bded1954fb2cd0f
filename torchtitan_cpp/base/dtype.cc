#include "torchtitan_cpp/base/dtype.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace titan {
namespace {

struct Float8Format {
  int mantissa_bits;
  int min_exponent;  // of the smallest normal value
};

constexpr Float8Format format_of(DType dtype) {
  return dtype == DType::kFloat8E4M3 ? Float8Format{3, -6} : Float8Format{2, -14};
}

uint8_t encode_float8(DType dtype, float value) {
  const int sign = std::signbit(value) ? 0x80 : 0;
  if (std::isnan(value)) return sign | 0x7f;
  const auto [mantissa_bits, min_exponent] = format_of(dtype);
  const float magnitude = std::min(std::abs(value), float8_max(dtype));
  const int exponent = std::max(std::ilogb(magnitude), min_exponent);
  // Counts the implicit leading one, so a mantissa that rounds up carries into the exponent.
  const int steps = static_cast<int>(std::nearbyint(std::ldexp(magnitude, mantissa_bits - exponent)));
  return sign | (((exponent - min_exponent) << mantissa_bits) + steps);
}

float decode_float8(DType dtype, uint8_t byte) {
  const auto [mantissa_bits, min_exponent] = format_of(dtype);
  const int code = byte & 0x7f;
  const int binade = std::max((code >> mantissa_bits) - 1, 0);
  const auto steps = static_cast<float>(code - (binade << mantissa_bits));
  float magnitude = std::ldexp(steps, binade + min_exponent - mantissa_bits);
  if (magnitude > float8_max(dtype)) {
    using Limits = std::numeric_limits<float>;
    magnitude = dtype == DType::kFloat8E5M2 && code == 0x7c ? Limits::infinity() : Limits::quiet_NaN();
  }
  return (byte & 0x80) != 0 ? -magnitude : magnitude;
}

uint16_t encode_bfloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (std::isnan(value)) return (bits >> 16) | 0x40;
  return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

}  // namespace

std::string_view name_of(DType dtype) {
  constexpr std::array kNames = {"f32", "bf16", "e4m3", "e5m2", "i32"};
  return kNames.at(static_cast<size_t>(dtype));
}

float load_element(DType dtype, const void* data, int64_t index) {
  switch (dtype) {
    case DType::kFloat32:
      return static_cast<const float*>(data)[index];
    case DType::kBFloat16:
      return std::bit_cast<float>(uint32_t{static_cast<const uint16_t*>(data)[index]} << 16);
    case DType::kInt32:
      return static_cast<float>(static_cast<const int32_t*>(data)[index]);
    default:
      return decode_float8(dtype, static_cast<const uint8_t*>(data)[index]);
  }
}

void store_element(DType dtype, void* data, int64_t index, float value) {
  switch (dtype) {
    case DType::kFloat32:
      static_cast<float*>(data)[index] = value;
      break;
    case DType::kBFloat16:
      static_cast<uint16_t*>(data)[index] = encode_bfloat16(value);
      break;
    case DType::kInt32:
      static_cast<int32_t*>(data)[index] = static_cast<int32_t>(std::nearbyint(value));
      break;
    default:
      static_cast<uint8_t*>(data)[index] = encode_float8(dtype, value);
  }
}

void widen(DType dtype, const void* data, std::span<float> values) {
  if (dtype == DType::kFloat32) {
    std::memcpy(values.data(), data, values.size_bytes());
    return;
  }
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = load_element(dtype, data, i);
}

// A narrower element never lies ahead of its source.
std::span<const std::byte> narrow_in_place(DType dtype, std::span<float> values) {
  const std::span<std::byte> bytes = std::as_writable_bytes(values).first(values.size() * size_of(dtype));
  if (dtype == DType::kFloat32) return bytes;
  for (size_t i = 0; i < values.size(); ++i) {
    const uint16_t code = encode_bfloat16(values[i]);
    std::memcpy(&bytes[i * sizeof(code)], &code, sizeof(code));
  }
  return bytes;
}

float round_to(DType dtype, float value) {
  alignas(float) std::array<unsigned char, sizeof(float)> element{};
  store_element(dtype, element.data(), 0, value);
  return load_element(dtype, element.data(), 0);
}

}  // namespace titan
