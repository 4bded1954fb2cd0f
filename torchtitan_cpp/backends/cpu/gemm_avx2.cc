// A block of `b` is packed to stay in the second-level cache. Strips of `a` then pass by it, each staying in
// the first-level cache, and a patch of the result is summed in registers. Packing widens narrow types.
#include "torchtitan_cpp/backends/cpu/gemm_avx2.h"

#ifdef __x86_64__
#include <immintrin.h>

#include <algorithm>
#include <memory>
#include <new>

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
constexpr int64_t kBandRows = 16;   // stored rows that are widened at once
// Between the rows of a strip. One line more keeps them in different sets of the cache.
constexpr int64_t kPitch = kBlockDepth + kLine;

struct alignas(64) Packed {
  float a[kBlockRows * kPitch];       // [row][depth]
  float b[kBlockCols * kBlockDepth];  // [col / kPatchCols][depth][col % kPatchCols]
  float band[kBandRows * kPitch];     // widened, and not yet packed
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
  Block corner;
  bool transposed;
  int64_t rows;
  int64_t cols;

  // At most so many rows and columns, from (row, col) on.
  Part cut(int64_t row, int64_t col, int64_t most_rows, int64_t most_cols) const {
    return {transposed ? corner.at(col, row) : corner.at(row, col), transposed,
            std::min(most_rows, rows - row), std::min(most_cols, cols - col)};
  }
};

// Up to kBandRows stored rows as float32: where they lie, or else widened into the band.
Source as_floats(const Block& from, int64_t rows, int64_t cols, Packed& packed) {
  static_assert(kPatchCols <= kBandRows && std::max({kBlockRows, kBlockCols, kBlockDepth}) <= kPitch);
  if (from.dtype == DType::kFloat32) return {from.floats(), from.stride};
  convert_block(from, {packed.band, kPitch}, rows, cols);
  return {packed.band, kPitch};
}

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

// Deals rows of `b` out to the columns of patches, which lie `depth` rows apart.
TITAN_AVX2 void deal_rows(Source b, int64_t rows, int64_t cols, float* to, int64_t depth) {
  const int64_t whole = cols / kPatchCols * kPatchCols;
  for (int64_t row = 0; row < rows; ++row, to += kPatchCols) {
    const float* from = b.at(row, 0).data;
    for (int64_t col = 0; col < whole; col += kPatchCols) {
      __builtin_prefetch(from + 4 * b.stride + col);
      _mm256_store_ps(to + col * depth, _mm256_loadu_ps(from + col));
      _mm256_store_ps(to + col * depth + 8, _mm256_loadu_ps(from + col + 8));
    }
    std::copy(from + whole, from + cols, to + whole * depth);
  }
}

void pack_b(const Part& part, Packed& packed) {
  const auto& [b, transposed, depth, cols] = part;
  const int64_t whole = cols / kPatchCols * kPatchCols;
  if (whole < cols) std::fill_n(packed.b + whole * depth, kPatchCols * depth, 0.0F);
  if (transposed) {
    for (int64_t col = 0; col < cols; col += kPatchCols) {
      const int64_t count = std::min(kPatchCols, cols - col);
      const Source band = as_floats(b.at(col, 0), count, depth, packed);
      transpose(band, count, depth, packed.b + col * depth, kPatchCols);
    }
  } else {
    for (int64_t step = 0; step < depth; step += kBandRows) {
      const int64_t count = std::min(kBandRows, depth - step);
      const Source band = as_floats(b.at(step, 0), count, cols, packed);
      deal_rows(band, count, cols, packed.b + step * kPatchCols, depth);
    }
  }
}

void pack_a(const Part& part, Packed& packed) {
  const auto& [a, transposed, rows, depth] = part;
  if (transposed) {
    for (int64_t step = 0; step < depth; step += kBandRows) {
      const int64_t count = std::min(kBandRows, depth - step);
      transpose(as_floats(a.at(step, 0), count, rows, packed), count, rows, packed.a + step, kPitch);
    }
  } else if (a.dtype == DType::kFloat32) {
    for (int64_t row = 0; row < rows; ++row)
      std::copy_n(a.at(row, 0).floats(), depth, packed.a + row * kPitch);
  } else {
    convert_block(a, {packed.a, kPitch}, rows, depth);
  }
  std::fill(packed.a + rows * kPitch, packed.a + round_up(rows, kPatchRows) * kPitch, 0.0F);
}

// Asks for the part that is packed next, a few lines beside each of the patches that come before.
class Prefetcher {
 public:
  Prefetcher(const Part& part, int64_t patches)
      : row_(static_cast<const std::byte*>(part.corner.data)),
        stride_(part.corner.stride * size_of(part.corner.dtype)),
        row_bytes_((part.transposed ? part.rows : part.cols) * size_of(part.corner.dtype)),
        rows_(part.transposed ? part.cols : part.rows),
        lines_per_patch_(
            std::min(kMostLinesPerPatch, ceil_div(rows_ * ceil_div(row_bytes_, kLineBytes), patches))) {}

  void fetch_some() {
    for (int64_t line = 0; line < lines_per_patch_ && rows_ > 0; ++line) {
      __builtin_prefetch(row_ + offset_, 0, 2);
      offset_ += kLineBytes;
      if (offset_ < row_bytes_) continue;
      offset_ = 0;
      --rows_;
      row_ += stride_;
    }
  }

 private:
  static constexpr int64_t kMostLinesPerPatch = 16;
  static constexpr int64_t kLineBytes = kLine * sizeof(float);

  const std::byte* row_;
  int64_t stride_;  // in bytes
  int64_t row_bytes_;
  int64_t rows_;
  int64_t lines_per_patch_;
  int64_t offset_ = 0;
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
  const Part left{a, shape.transpose_a, shape.m, shape.k};
  const Part right{b, shape.transpose_b, shape.k, shape.n};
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
      pack_b(block, packed);
      const int64_t next_step = (step + block.rows) % shape.k;
      Prefetcher next_b(block_at(next_step, next_step == 0 ? col + block.cols : col),
                        patches_in(shape.m, block.cols));
      for (int64_t row = 0; row < shape.m; row += block_rows) {
        const Part strips = strips_at(row, step);
        pack_a(strips, packed);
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
