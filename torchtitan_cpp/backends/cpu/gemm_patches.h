// The inner loops of packed_gemm.cc, one for each instruction set. Each sums a patch of the result in
// registers, and meanwhile fetches what is needed next.
#pragma once

#include <immintrin.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "torchtitan_cpp/backends/cpu/blocks.h"
#include "torchtitan_cpp/base/numbers.h"

#define TITAN_AVX2 __attribute__((target("avx2,fma")))
#define TITAN_AVX512 __attribute__((target("avx512f")))

namespace titan::cpu {

constexpr int64_t kLine = 16;  // floats in a cache line
constexpr int64_t kPatchRows = 6;
constexpr int64_t kBlockDepth = 256;
// Between the packed rows of `a`. One line more keeps them in different sets of the cache.
constexpr int64_t kPitch = kBlockDepth + kLine;

// out[kPatchRows][cols] = a b, or += it. `cols` is a multiple of kLine, up to the instruction set's
// kPatchCols.
struct Patch {
  const float* a;  // [kPatchRows][kPitch]
  const float* b;  // [depth][kPatchCols], aligned to a line
  int64_t depth;
  int64_t cols;
  float* out;
  int64_t stride;
  bool accumulate;
};

// The cache lines of a part of a matrix, dealt out evenly to the patches that are summed before it is needed.
class UpcomingLines {
 public:
  UpcomingLines(const Block& corner, int64_t rows, int64_t cols, int64_t patches)
      : row_(static_cast<const std::byte*>(corner.data)),
        stride_(corner.stride * size_of(corner.dtype)),
        row_bytes_(cols * size_of(corner.dtype)),
        lines_left_(rows * ceil_div(row_bytes_, kLineBytes)),
        lines_per_patch_(ceil_div(lines_left_, patches)) {}

  // How many lines the next patch should fetch.
  int64_t share() const { return std::min(lines_per_patch_, lines_left_); }

  // Into the second-level cache.
  void fetch_one() {
    __builtin_prefetch(row_ + offset_, 0, 2);
    --lines_left_;
    offset_ += kLineBytes;
    if (offset_ < row_bytes_) return;
    offset_ = 0;
    row_ += stride_;
  }

 private:
  static constexpr int64_t kLineBytes = kLine * sizeof(float);

  const std::byte* row_;
  int64_t stride_;  // in bytes
  int64_t row_bytes_;
  int64_t lines_left_;
  int64_t lines_per_patch_;
  int64_t offset_ = 0;
};

// A patch takes 12 of the 16 registers.
struct Avx2 {
  static constexpr int64_t kPatchCols = 16;
  static constexpr int64_t kBlockCols = 256;

  TITAN_AVX2 static void multiply(Patch patch, UpcomingLines& next_a, UpcomingLines& next_b) {
    constexpr int64_t kMostLines = 16;
    for (int64_t line = std::min(kMostLines, next_a.share()); line > 0; --line) next_a.fetch_one();
    for (int64_t line = std::min(kMostLines, next_b.share()); line > 0; --line) next_b.fetch_one();
    __m256 sums[kPatchRows][2];
#pragma GCC unroll 6
    for (int row = 0; row < kPatchRows; ++row) {
      sums[row][0] = sums[row][1] = _mm256_setzero_ps();
      __builtin_prefetch(patch.out + row * patch.stride);
      __builtin_prefetch(patch.out + row * patch.stride + kPatchCols - 1);
    }
    const float* b = patch.b;
#pragma GCC unroll 8
    for (const float* a = patch.a; a != patch.a + patch.depth; ++a, b += kPatchCols) {
      const __m256 left = _mm256_load_ps(b);
      const __m256 right = _mm256_load_ps(b + 8);
#pragma GCC unroll 6
      for (int row = 0; row < kPatchRows; ++row) {
        const __m256 factor = _mm256_set1_ps(a[row * kPitch]);
        sums[row][0] = _mm256_fmadd_ps(factor, left, sums[row][0]);
        sums[row][1] = _mm256_fmadd_ps(factor, right, sums[row][1]);
      }
    }
#pragma GCC unroll 12
    for (int64_t i = 0; i < 2 * kPatchRows; ++i) {
      float* to = patch.out + i / 2 * patch.stride + i % 2 * 8;
      const __m256 sum = sums[i / 2][i % 2];
      _mm256_storeu_ps(to, patch.accumulate ? _mm256_add_ps(_mm256_loadu_ps(to), sum) : sum);
    }
  }
};

// A patch takes 24 of the 32 registers. An Intel core stalls on a burst of prefetches, so they are spread
// over the loop.
struct Avx512 {
  static constexpr int64_t kPatchCols = 64;
  static constexpr int64_t kBlockCols = 384;

  static void multiply(const Patch& patch, UpcomingLines& next_a, UpcomingLines& next_b) {
    static constexpr decltype(&multiply_vectors<1>) kByWidth[] = {multiply_vectors<1>, multiply_vectors<2>,
                                                                  multiply_vectors<3>, multiply_vectors<4>};
    kByWidth[patch.cols / kLine - 1](patch, next_a, next_b);
  }

 private:
  static constexpr int64_t kStepsPerFetch = 4;

  // Adds the products of a column of `a` and a row of `b`, and moves both on.
  template <int64_t kVectors>
  TITAN_AVX512 static void add_step(Patch& patch, __m512 (&sums)[kPatchRows * kVectors]) {
#pragma GCC unroll 24
    for (int64_t i = 0; i < kPatchRows * kVectors; ++i) {
      const __m512 factor = _mm512_set1_ps(patch.a[i / kVectors * kPitch]);
      sums[i] = _mm512_fmadd_ps(factor, _mm512_load_ps(patch.b + i % kVectors * kLine), sums[i]);
    }
    ++patch.a;
    patch.b += kPatchCols;
  }

  // Fetches a share of `upcoming`, as far as the patch's depth lasts, and adds the steps in between.
  template <int64_t kVectors>
  TITAN_AVX512 __attribute__((always_inline)) static void add_while_fetching(
      Patch& patch, __m512 (&sums)[kPatchRows * kVectors], UpcomingLines& upcoming) {
    UpcomingLines lines = upcoming;  // a copy stays in registers
    const int64_t count = std::min(lines.share(), patch.depth / kStepsPerFetch);
    for (int64_t line = 0; line < count; ++line) {
      lines.fetch_one();
#pragma GCC unroll 1
      for (int step = 0; step < kStepsPerFetch; ++step) add_step<kVectors>(patch, sums);
    }
    patch.depth -= count * kStepsPerFetch;
    upcoming = lines;
  }

  template <int64_t kVectors>
  TITAN_AVX512 static void multiply_vectors(const Patch& whole, UpcomingLines& next_a,
                                            UpcomingLines& next_b) {
    Patch patch = whole;  // what is left of it
    __m512 sums[kPatchRows * kVectors];
#pragma GCC unroll 24
    for (__m512& sum : sums) sum = _mm512_setzero_ps();
    UpcomingLines out({patch.out, patch.stride}, kPatchRows, kVectors * kLine, 1);
    add_while_fetching<kVectors>(patch, sums, out);
    add_while_fetching<kVectors>(patch, sums, next_a);
    add_while_fetching<kVectors>(patch, sums, next_b);
    for (; patch.depth > 0; --patch.depth) add_step<kVectors>(patch, sums);
#pragma GCC unroll 24
    for (int64_t i = 0; i < kPatchRows * kVectors; ++i) {
      float* to = patch.out + i / kVectors * patch.stride + i % kVectors * kLine;
      _mm512_storeu_ps(to, patch.accumulate ? _mm512_add_ps(_mm512_loadu_ps(to), sums[i]) : sums[i]);
    }
  }
};

}  // namespace titan::cpu
