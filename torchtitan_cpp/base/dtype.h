// Element types, and their scalar conversions. Kernels have vector forms that must give the same bits.
#pragma once

#include <cstdint>
#include <string_view>

namespace titan {

enum class DType : uint8_t { kFloat32, kBFloat16, kFloat8E4M3, kFloat8E5M2, kInt32 };

constexpr bool is_float8(DType dtype) { return dtype == DType::kFloat8E4M3 || dtype == DType::kFloat8E5M2; }

constexpr int64_t size_of(DType dtype) {
  if (is_float8(dtype)) return 1;
  return dtype == DType::kBFloat16 ? 2 : 4;
}

// The largest finite value of a float8 type.
constexpr float float8_max(DType dtype) { return dtype == DType::kFloat8E4M3 ? 448.0F : 57344.0F; }

// "f32", "bf16", "e4m3", "e5m2", "i32"
std::string_view name_of(DType dtype);

// Reads element `index` of an array. Exact, but for integers beyond 2^24.
float load_element(DType dtype, const void* data, int64_t index);

// Writes element `index`, rounding to nearest even. Float8 saturates, infinity included; NaN stays NaN.
void store_element(DType dtype, void* data, int64_t index, float value);

// The value that survives a store and a load.
float round_to(DType dtype, float value);

}  // namespace titan
