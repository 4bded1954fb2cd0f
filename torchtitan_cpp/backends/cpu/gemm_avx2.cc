// A block of `b` is packed to stay in the second-level cache. Strips of `a` then pass by it, each staying in
// the first-level cache, and a patch of the result is summed in registers.
#include "torchtitan_cpp/backends/cpu/gemm_avx2.h"

#ifdef __x86_64__
#include <immintrin.h>

#include <algorithm>
#include <memory>
#include <new>
#include <utility>

#include "torchtitan_cpp/backends/cpu/host.h"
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

struct alignas(64) Packed {
  float a[kBlockRows * kPitch];       // [row][depth]
  float b[kBlockCols * kBlockDepth];  // [col / kPatchCols][depth][col % kPatchCols]
};

// In a huge page, whose lines fall evenly on the sets of the second-level cache.
Packed& packed_of_this_thread() {
  static_assert(sizeof(Packed) <= kHugePage);
  thread_local const std::unique_ptr<Memory> memory = map_memory(kHugePage);
  thread_local auto* const packed = new (memory->data()) Packed;
  return *packed;
}

struct Source {
  const float* data;
  int64_t stride;

  Source at(int64_t row, int64_t col) const { return {data + row * stride + col, stride}; }
};

// A part of an operand. Its sizes are those in the product, whichever way it is stored.
struct Part {
  Source corner;
  bool transposed;
  int64_t rows;
  int64_t cols;

  // At most so many rows and columns, from (row, col) on.
  Part cut(int64_t row, int64_t col, int64_t most_rows, int64_t most_cols) const {
    return {transposed ? corner.at(col, row) : corner.at(row, col), transposed,
            std::min(most_rows, rows - row), std::min(most_cols, cols - col)};
  }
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

TITAN_AVX2 void pack_b(Part part, float* packed) {
  const auto [b, transposed, depth, cols] = part;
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

TITAN_AVX2 void pack_a(Part part, float* packed) {
  const auto [a, transposed, rows, depth] = part;
  if (transposed) {
    transpose(a, depth, rows, packed, kPitch);
  } else {
    for (int64_t row = 0; row < rows; ++row) std::copy_n(a.at(row, 0).data, depth, packed + row * kPitch);
  }
  std::fill(packed + rows * kPitch, packed + round_up(rows, kPatchRows) * kPitch, 0.0F);
}

// Asks for the part that is packed next, a few lines beside each of the patches that come before.
class Prefetcher {
 public:
  Prefetcher(Part part, int64_t patches) : next_(part.corner), rows_(part.rows), cols_(part.cols) {
    if (part.transposed) std::swap(rows_, cols_);
    lines_per_patch_ = std::min(kMostLinesPerPatch, ceil_div(rows_ * ceil_div(cols_, kLine), patches));
  }

  void fetch_some() {
    for (int64_t line = 0; line < lines_per_patch_ && rows_ > 0; ++line) {
      __builtin_prefetch(next_.data + col_, 0, 2);
      col_ += kLine;
      if (col_ < cols_) continue;
      col_ = 0;
      --rows_;
      next_.data += next_.stride;
    }
  }

 private:
  static constexpr int64_t kMostLinesPerPatch = 16;

  Source next_;
  int64_t rows_;
  int64_t cols_;
  int64_t lines_per_patch_ = 0;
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

int64_t patches_in(int64_t rows, int64_t cols) {
  return ceil_div(rows, kPatchRows) * ceil_div(cols, kPatchCols);
}

TITAN_AVX2 void multiply_packed(const Packed& packed, Extent extent, float* out, int64_t stride,
                                bool accumulate, Prefetcher next_a, Prefetcher& next_b) {
  for (int64_t row = 0; row < extent.rows; row += kPatchRows) {
    for (int64_t col = 0; col < extent.cols; col += kPatchCols) {
      const int64_t rows = std::min(kPatchRows, extent.rows - row);
      const int64_t cols = std::min(kPatchCols, extent.cols - col);
      const float* a = packed.a + row * kPitch;
      const float* b = packed.b + col * extent.depth;
      float* to = out + row * stride + col;
      next_a.fetch_some();
      next_b.fetch_some();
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
  Packed& packed = packed_of_this_thread();
  const Part left{{a.floats(), a.stride}, shape.transpose_a, shape.m, shape.k};
  const Part right{{b.floats(), b.stride}, shape.transpose_b, shape.k, shape.n};
  const int64_t block_rows = shape.transpose_a ? kBlockRows : kPatchRows;
  const auto strips_at = [&](int64_t row, int64_t step) {
    return left.cut(row, step, block_rows, kBlockDepth);
  };
  const auto block_at = [&](int64_t step, int64_t col) {
    return right.cut(step, col, kBlockDepth, kBlockCols);
  };
  for (int64_t col = 0; col < shape.n; col += kBlockCols) {
    for (int64_t step = 0; step < shape.k; step += kBlockDepth) {
      const Part block = block_at(step, col);
      pack_b(block, packed.b);
      const int64_t next_step = (step + block.rows) % shape.k;
      Prefetcher next_b(block_at(next_step, next_step == 0 ? col + block.cols : col),
                        patches_in(shape.m, block.cols));
      for (int64_t row = 0; row < shape.m; row += block_rows) {
        const Part strips = strips_at(row, step);
        pack_a(strips, packed.a);
        const Part following =
            row + strips.rows < shape.m ? strips_at(row + strips.rows, step) : strips_at(0, next_step);
        multiply_packed(packed, {strips.rows, block.cols, block.rows}, out.at(row, col).floats(), out.stride,
                        shape.accumulate || step > 0, {following, patches_in(strips.rows, block.cols)},
                        next_b);
      }
    }
  }
}

}  // namespace titan::cpu
#endif
