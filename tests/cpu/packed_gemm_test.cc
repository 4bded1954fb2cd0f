// Calls each kernel that this CPU can run, whichever of them its matmuls use.
#include "torchtitan_cpp/backends/cpu/packed_gemm.h"

#ifdef __x86_64__
#include <gtest/gtest.h>

#include <algorithm>
#include <limits>
#include <random>
#include <vector>

namespace titan::cpu {
namespace {

using Gemm = decltype(&packed_gemm_avx2);

// A part of a wider matrix.
struct Strided {
  static constexpr int64_t kMargin = 3;

  template <typename Draw>
  Strided(int64_t rows, int64_t cols, float margin, Draw draw)
      : stride(cols + kMargin), values(rows * stride, margin) {
    for (int64_t row = 0; row < rows; ++row) std::generate_n(&at(row, 0), cols, draw);
  }

  float& at(int64_t row, int64_t col) { return values[row * stride + col]; }
  Block block() { return {values.data(), stride}; }

  int64_t stride;
  std::vector<float> values;
};

// An operand's margin spoils any sum that reads it.
struct Product {
  static constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

  template <typename Draw>
  Product(const GemmShape& s, Draw draw)
      : shape(s),
        a(s.transpose_a ? s.k : s.m, s.transpose_a ? s.m : s.k, kNaN, draw),
        b(s.transpose_b ? s.n : s.k, s.transpose_b ? s.k : s.n, kNaN, draw),
        out(s.m, s.n, -7, draw) {}

  std::vector<float> by(Gemm gemm) {
    Strided result = out;
    gemm(shape, a.block(), b.block(), result.block());
    return result.values;
  }

  std::vector<float> by_float64_loop() {
    Strided result = out;
    for (int64_t row = 0; row < shape.m; ++row) {
      for (int64_t col = 0; col < shape.n; ++col) {
        double sum = shape.accumulate ? out.at(row, col) : 0;
        for (int64_t step = 0; step < shape.k; ++step) {
          const double left = shape.transpose_a ? a.at(step, row) : a.at(row, step);
          sum += left * (shape.transpose_b ? b.at(col, step) : b.at(step, col));
        }
        result.at(row, col) = static_cast<float>(sum);
      }
    }
    return result.values;
  }

  GemmShape shape;
  Strided a, b, out;
};

// Every width of a patch, the edges of the blocks, and random sizes, in each form.
std::vector<GemmShape> shapes() {
  std::vector<GemmShape> sizes = {{48, 384, 256}, {49, 385, 257}, {101, 431, 515}, {7, 800, 3}, {1, 1, 1}};
  for (int64_t cols = 1; cols <= 129; ++cols) sizes.push_back({13, cols, 1 + cols % 37});
  std::mt19937 engine(1);
  const auto up_to = [&](int most) { return std::uniform_int_distribution(1, most)(engine); };
  for (int trial = 0; trial < 10; ++trial) sizes.push_back({up_to(60), up_to(450), up_to(300)});
  std::vector<GemmShape> all;
  for (const GemmShape& size : sizes) {
    for (int form = 0; form < 8; ++form) {
      all.push_back({size.m, size.n, size.k, (form & 1) != 0, (form & 2) != 0, (form & 4) != 0});
    }
  }
  return all;
}

::testing::Message describe(const GemmShape& s) {
  return ::testing::Message() << s.m << "x" << s.n << "x" << s.k << ", transposed " << s.transpose_a
                              << " and " << s.transpose_b << ", accumulate " << s.accumulate;
}

// Sums of small integers are exact in any order.
void expect_exact_on_integers(Gemm gemm) {
  std::mt19937 engine(2);
  for (const GemmShape& shape : shapes()) {
    Product product(shape,
                    [&] { return static_cast<float>(std::uniform_int_distribution(-50, 50)(engine)); });
    ASSERT_TRUE(product.by(gemm) == product.by_float64_loop()) << describe(shape);
  }
}

TEST(PackedGemm, Avx2IsExactOnIntegers) {
  if (!__builtin_cpu_supports("avx2")) GTEST_SKIP() << "this CPU has no AVX2";
  expect_exact_on_integers(packed_gemm_avx2);
}

TEST(PackedGemm, Avx512IsExactOnIntegers) {
  if (!__builtin_cpu_supports("avx512f")) GTEST_SKIP() << "this CPU has no AVX-512";
  expect_exact_on_integers(packed_gemm_avx512);
}

TEST(PackedGemm, BothInstructionSetsRoundAlike) {
  if (!__builtin_cpu_supports("avx512f")) GTEST_SKIP() << "this CPU has no AVX-512";
  std::mt19937 engine(3);
  for (const GemmShape& shape : shapes()) {
    Product product(shape, [&] { return std::uniform_real_distribution<float>(-1, 1)(engine); });
    ASSERT_TRUE(product.by(packed_gemm_avx2) == product.by(packed_gemm_avx512)) << describe(shape);
  }
}

}  // namespace
}  // namespace titan::cpu
#endif
