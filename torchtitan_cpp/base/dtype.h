// Element types, and their scalar conversions. Kernels have vector forms that must give the same bits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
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

// Between the two types that options name, "float32" and "bfloat16", and those names.
constexpr DType dtype_named(std::string_view name) {
  return name == "bfloat16" ? DType::kBFloat16 : DType::kFloat32;
}
constexpr std::string_view long_name_of(DType dtype) {
  return dtype == DType::kBFloat16 ? "bfloat16" : "float32";
}

// Reads element `index` of an array. Exact, but for integers beyond 2^24.
float load_element(DType dtype, const void* data, int64_t index);

// Writes element `index`, rounding to nearest even. Float8 saturates, infinity included; NaN stays NaN.
void store_element(DType dtype, void* data, int64_t index, float value);

// The same for many elements of float32 or bfloat16. The second returns what it has written over `values`.
void widen(DType dtype, const void* data, std::span<float> values);
std::span<const std::byte> narrow_in_place(DType dtype, std::span<float> values);

// The value that survives a store and a load.
float round_to(DType dtype, float value);

}  // namespace titan
