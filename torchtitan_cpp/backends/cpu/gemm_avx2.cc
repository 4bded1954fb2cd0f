// A block of `b` is packed to stay in the second-level cache. Strips of `a` then pass by it, each staying in
// the first-level cache, and a patch of the result is summed in registers.
#include "torchtitan_cpp/backends/cpu/gemm_avx2.h"

#ifdef __x86_64__
#include <immintrin.h>

#include <algorithm>
#include <memory>

#include "torchtitan_cpp/base/numbers.h"

#define TITAN_AVX2 __attribute__((target("avx2,fma")))

namespace titan::cpu {
namespace {

// A patch takes 12 of the 16 registers.
constexpr int64_t kPatchRows = 6;
constexpr int64_t kPatchCols = 16;
constexpr int64_t kBlockDepth = 256;
constexpr int64_t kBlockCols = 256;
constexpr int64_t kBlockRows = 48;  // of a transposed `a`: whole cache lines and whole strips
constexpr int64_t kLine = 16;       // floats in a cache line
// Between the rows of a strip. One line more keeps them in different sets of the cache.
constexpr int64_t kPitch = kBlockDepth + kLine;
// Fetching so many lines beside each patch brings in the next strips of `a` by the time they are packed.
constexpr int64_t kLinesPerPatch = kPatchRows * kBlockDepth / kBlockCols + 1;

struct alignas(64) Packed {
  float a[kBlockRows * kPitch];       // [row][depth]
  float b[kBlockCols * kBlockDepth];  // [col / kPatchCols][depth][col % kPatchCols]
};

struct Source {
  const float* data;
  int64_t stride;

  Source at(int64_t row, int64_t col) const { return {data + row * stride + col, stride}; }
};

// to[col][row] = from[row][col], for 8 rows and 4 columns.
TITAN_AVX2 inline void transpose_8x4(Source from, float* to, int64_t to_stride) {
  __m256 pairs[4];
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) pairs[i] = _mm256_loadu2_m128(from.at(i + 4, 0).data, from.at(i, 0).data);
  const __m256 low01 = _mm256_unpacklo_ps(pairs[0], pairs[1]);
  const __m256 low23 = _mm256_unpacklo_ps(pairs[2], pairs[3]);
  const __m256 high01 = _mm256_unpackhi_ps(pairs[0], pairs[1]);
  const __m256 high23 = _mm256_unpackhi_ps(pairs[2], pairs[3]);
  _mm256_storeu_ps(to, _mm256_shuffle_ps(low01, low23, 0x44));
  _mm256_storeu_ps(to + to_stride, _mm256_shuffle_ps(low01, low23, 0xEE));
  _mm256_storeu_ps(to + 2 * to_stride, _mm256_shuffle_ps(high01, high23, 0x44));
  _mm256_storeu_ps(to + 3 * to_stride, _mm256_shuffle_ps(high01, high23, 0xEE));
}

// to[col][row] = from[row][col].
TITAN_AVX2 void transpose(Source from, int64_t rows, int64_t cols, float* to, int64_t to_stride) {
  const int64_t whole_rows = rows / 8 * 8;
  const int64_t whole_cols = cols / 4 * 4;
  for (int64_t row = 0; row < whole_rows; row += 8) {
    for (int64_t col = 0; col < whole_cols; col += 4) {
      transpose_8x4(from.at(row, col), to + col * to_stride + row, to_stride);
    }
  }
  for (int64_t row = whole_cols == cols ? whole_rows : 0; row < rows; ++row) {
    for (int64_t col = row < whole_rows ? whole_cols : 0; col < cols; ++col) {
      to[col * to_stride + row] = *from.at(row, col).data;
    }
  }
}

TITAN_AVX2 void pack_b(Source b, bool transposed, int64_t depth, int64_t cols, float* packed) {
  const int64_t whole = cols / kPatchCols * kPatchCols;
  if (whole < cols) std::fill_n(packed + whole * depth, kPatchCols * depth, 0.0F);
  if (transposed) {
    for (int64_t col = 0; col < cols; col += kPatchCols) {
      transpose(b.at(col, 0), std::min(kPatchCols, cols - col), depth, packed + col * depth, kPatchCols);
    }
    return;
  }
  for (int64_t step = 0; step < depth; ++step) {
    const float* from = b.at(step, 0).data;
    float* to = packed + step * kPatchCols;
    for (int64_t col = 0; col < whole; col += kPatchCols) {
      __builtin_prefetch(from + 4 * b.stride + col);
      _mm256_store_ps(to + col * depth, _mm256_loadu_ps(from + col));
      _mm256_store_ps(to + col * depth + 8, _mm256_loadu_ps(from + col + 8));
    }
    std::copy(from + whole, from + cols, to + whole * depth);
  }
}

TITAN_AVX2 void pack_a(Source a, bool transposed, int64_t rows, int64_t depth, float* packed) {
  if (transposed) {
    transpose(a, depth, rows, packed, kPitch);
  } else {
    for (int64_t row = 0; row < rows; ++row) std::copy_n(a.at(row, 0).data, depth, packed + row * kPitch);
  }
  std::fill(packed + rows * kPitch, packed + round_up(rows, kPatchRows) * kPitch, 0.0F);
}

// Asks for the lines of a part of a matrix, one at a time.
class Prefetcher {
 public:
  Prefetcher(Source part, int64_t rows, int64_t cols) : part_(part), rows_(rows), cols_(cols) {}

  void fetch_one() {
    if (rows_ <= 0) return;
    __builtin_prefetch(part_.data + col_, 0, 2);
    col_ += kLine;
    if (col_ < cols_) return;
    col_ = 0;
    --rows_;
    part_.data += part_.stride;
  }

 private:
  Source part_;
  int64_t rows_;
  int64_t cols_;
  int64_t col_ = 0;
};

TITAN_AVX2 inline void multiply_patch(const float* a, const float* b, int64_t depth, float* out,
                                      int64_t stride, bool accumulate) {
  __m256 sums[kPatchRows][2];
#pragma GCC unroll 6
  for (int row = 0; row < kPatchRows; ++row) {
    sums[row][0] = sums[row][1] = _mm256_setzero_ps();
    __builtin_prefetch(out + row * stride);
    __builtin_prefetch(out + row * stride + kPatchCols - 1);
  }
#pragma GCC unroll 8
  for (const float* end = a + depth; a != end; ++a, b += kPatchCols) {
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
    float* to = out + i / 2 * stride + i % 2 * 8;
    const __m256 sum = sums[i / 2][i % 2];
    _mm256_storeu_ps(to, accumulate ? _mm256_add_ps(_mm256_loadu_ps(to), sum) : sum);
  }
}

// Of the packed operands.
struct Extent {
  int64_t rows;
  int64_t cols;
  int64_t depth;
};

TITAN_AVX2 void multiply_packed(const Packed& packed, Extent extent, float* out, int64_t stride,
                                bool accumulate, Prefetcher next) {
  for (int64_t row = 0; row < extent.rows; row += kPatchRows) {
    for (int64_t col = 0; col < extent.cols; col += kPatchCols) {
      const int64_t rows = std::min(kPatchRows, extent.rows - row);
      const int64_t cols = std::min(kPatchCols, extent.cols - col);
      const float* a = packed.a + row * kPitch;
      const float* b = packed.b + col * extent.depth;
      float* to = out + row * stride + col;
      for (int64_t line = 0; line < kLinesPerPatch; ++line) next.fetch_one();
      if (rows == kPatchRows && cols == kPatchCols) {
        multiply_patch(a, b, extent.depth, to, stride, accumulate);
        continue;
      }
      float patch[kPatchRows][kPatchCols];
      multiply_patch(a, b, extent.depth, &patch[0][0], kPatchCols, false);
      for (int64_t i = 0; i < rows; ++i, to += stride) {
        for (int64_t j = 0; j < cols; ++j) to[j] = accumulate ? to[j] + patch[i][j] : patch[i][j];
      }
    }
  }
}

}  // namespace

void gemm_avx2(const GemmShape& shape, const Block& a, const Block& b, const Block& out) {
  thread_local const auto packed = std::make_unique<Packed>();
  const Source left{a.floats(), a.stride};
  const Source right{b.floats(), b.stride};
  const int64_t block_rows = shape.transpose_a ? kBlockRows : kPatchRows;
  for (int64_t col = 0; col < shape.n; col += kBlockCols) {
    for (int64_t step = 0; step < shape.k; step += kBlockDepth) {
      const int64_t depth = std::min(kBlockDepth, shape.k - step);
      const int64_t cols = std::min(kBlockCols, shape.n - col);
      pack_b(shape.transpose_b ? right.at(col, step) : right.at(step, col), shape.transpose_b, depth, cols,
             packed->b);
      for (int64_t row = 0; row < shape.m; row += block_rows) {
        const int64_t rows = std::min(block_rows, shape.m - row);
        pack_a(shape.transpose_a ? left.at(step, row) : left.at(row, step), shape.transpose_a, rows, depth,
               packed->a);
        const int64_t more = std::min(block_rows, shape.m - row - rows);
        const Prefetcher next = shape.transpose_a ? Prefetcher(left.at(step, row + rows), depth, more)
                                                  : Prefetcher(left.at(row + rows, step), more, depth);
        multiply_packed(*packed, {rows, cols, depth}, out.at(row, col).floats(), out.stride,
                        shape.accumulate || step > 0, next);
      }
    }
  }
}

}  // namespace titan::cpu
#endif
