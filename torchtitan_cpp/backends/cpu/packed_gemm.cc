// A block of `b` is packed to stay in the second-level cache. Strips of `a` then pass by it, each staying in
// the first-level cache, and a patch of the result is summed in registers. Packing widens narrow types.
#include "torchtitan_cpp/backends/cpu/packed_gemm.h"

#ifdef __x86_64__
#include <immintrin.h>

#include <algorithm>
#include <memory>
#include <new>

#include "torchtitan_cpp/backends/cpu/gemm_patches.h"
#include "torchtitan_cpp/backends/cpu/host.h"
#include "torchtitan_cpp/base/numbers.h"

namespace titan::cpu {
namespace {

constexpr int64_t kBlockRows = 48;  // of a transposed `a`: whole cache lines and whole strips
constexpr int64_t kMostBlockCols = std::max(Avx2::kBlockCols, Avx512::kBlockCols);
constexpr int64_t kBandRows = 16;  // stored rows that are widened at once
constexpr int64_t kBandPitch = std::max({kBlockRows, kMostBlockCols, kBlockDepth}) + kLine;

struct alignas(64) Packed {
  float a[kBlockRows * kPitch];           // [row][depth]
  float band[kBandRows * kBandPitch];     // widened, and not yet packed
  float b[kMostBlockCols * kBlockDepth];  // [col / kPatchCols][depth][col % kPatchCols]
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

  UpcomingLines lines(int64_t patches) const {
    return {corner, transposed ? cols : rows, transposed ? rows : cols, patches};
  }
};

// Up to kBandRows stored rows as float32: where they lie, or else widened into the band.
Source as_floats(const Block& from, int64_t rows, int64_t cols, Packed& packed) {
  if (from.dtype == DType::kFloat32) return {from.floats(), from.stride};
  convert_block(from, {packed.band, kBandPitch}, rows, cols);
  return {packed.band, kBandPitch};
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

// Where a column of a block of `b` starts, once it is packed.
template <typename Isa>
int64_t packed_column(int64_t col, int64_t depth) {
  return col / Isa::kPatchCols * Isa::kPatchCols * depth + col % Isa::kPatchCols;
}

// Deals rows of `b` out to the columns of patches.
template <typename Isa>
TITAN_AVX2 void deal_rows(Source b, int64_t rows, int64_t cols, float* to, int64_t depth) {
  const int64_t whole = cols / Isa::kPatchCols * Isa::kPatchCols;
  for (int64_t row = 0; row < rows; ++row, to += Isa::kPatchCols) {
    const float* from = b.at(row, 0).data;
    for (int64_t col = 0; col < whole; col += Isa::kPatchCols) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < Isa::kPatchCols; i += kLine) {
        __builtin_prefetch(from + 4 * b.stride + col + i);
        _mm256_store_ps(to + col * depth + i, _mm256_loadu_ps(from + col + i));
        _mm256_store_ps(to + col * depth + i + 8, _mm256_loadu_ps(from + col + i + 8));
      }
    }
    std::copy(from + whole, from + cols, to + whole * depth);
  }
}

template <typename Isa>
void pack_b(const Part& part, Packed& packed) {
  static_assert(Isa::kPatchCols % kBandRows == 0 && Isa::kBlockCols % Isa::kPatchCols == 0);
  const auto& [b, transposed, depth, cols] = part;
  const int64_t whole = cols / Isa::kPatchCols * Isa::kPatchCols;
  if (cols % kLine != 0) std::fill_n(packed.b + whole * depth, Isa::kPatchCols * depth, 0.0F);
  if (transposed) {
    for (int64_t col = 0; col < cols; col += kBandRows) {
      const int64_t count = std::min(kBandRows, cols - col);
      const Source band = as_floats(b.at(col, 0), count, depth, packed);
      transpose(band, count, depth, packed.b + packed_column<Isa>(col, depth), Isa::kPatchCols);
    }
  } else {
    for (int64_t step = 0; step < depth; step += kBandRows) {
      const int64_t count = std::min(kBandRows, depth - step);
      const Source band = as_floats(b.at(step, 0), count, cols, packed);
      deal_rows<Isa>(band, count, cols, packed.b + step * Isa::kPatchCols, depth);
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

// Of the packed operands.
struct Extent {
  int64_t rows;
  int64_t cols;
  int64_t depth;
};

template <typename Isa>
int64_t patches_in(int64_t rows, int64_t cols) {
  return ceil_div(rows, kPatchRows) * ceil_div(cols, Isa::kPatchCols);
}

template <typename Isa>
TITAN_AVX2 void multiply_packed(const Packed& packed, Extent extent, float* out, int64_t stride,
                                bool accumulate, UpcomingLines next_a, UpcomingLines& next_b) {
  for (int64_t row = 0; row < extent.rows; row += kPatchRows) {
    for (int64_t col = 0; col < extent.cols; col += Isa::kPatchCols) {
      const int64_t rows = std::min(kPatchRows, extent.rows - row);
      const int64_t cols = std::min(Isa::kPatchCols, extent.cols - col);
      const float* a = packed.a + row * kPitch;
      const float* b = packed.b + col * extent.depth;
      float* to = out + row * stride + col;
      if (rows == kPatchRows && cols % kLine == 0) {
        Isa::multiply({a, b, extent.depth, cols, to, stride, accumulate}, next_a, next_b);
        continue;
      }
      float sums[kPatchRows][Isa::kPatchCols];
      Isa::multiply({a, b, extent.depth, round_up(cols, kLine), &sums[0][0], Isa::kPatchCols, false}, next_a,
                    next_b);
      for (int64_t i = 0; i < rows; ++i, to += stride) {
        for (int64_t j = 0; j < cols; ++j) to[j] = accumulate ? to[j] + sums[i][j] : sums[i][j];
      }
    }
  }
}

template <typename Isa>
void packed_gemm(const GemmShape& shape, const Block& a, const Block& b, const Block& out) {
  Packed& packed = packed_of_this_thread();
  const Part left{a, shape.transpose_a, shape.m, shape.k};
  const Part right{b, shape.transpose_b, shape.k, shape.n};
  const int64_t block_rows = shape.transpose_a ? kBlockRows : kPatchRows;
  const auto strips_at = [&](int64_t row, int64_t step) {
    return left.cut(row, step, block_rows, kBlockDepth);
  };
  const auto block_at = [&](int64_t step, int64_t col) {
    return right.cut(step, col, kBlockDepth, Isa::kBlockCols);
  };
  for (int64_t col = 0; col < shape.n; col += Isa::kBlockCols) {
    for (int64_t step = 0; step < shape.k; step += kBlockDepth) {
      const Part block = block_at(step, col);
      pack_b<Isa>(block, packed);
      const int64_t next_step = (step + block.rows) % shape.k;
      UpcomingLines next_b = block_at(next_step, next_step == 0 ? col + block.cols : col)
                                 .lines(patches_in<Isa>(shape.m, block.cols));
      for (int64_t row = 0; row < shape.m; row += block_rows) {
        const Part strips = strips_at(row, step);
        pack_a(strips, packed);
        const Part following =
            row + strips.rows < shape.m ? strips_at(row + strips.rows, step) : strips_at(0, next_step);
        multiply_packed<Isa>(packed, {strips.rows, block.cols, block.rows}, out.at(row, col).floats(),
                             out.stride, shape.accumulate || step > 0,
                             following.lines(patches_in<Isa>(strips.rows, block.cols)), next_b);
      }
    }
  }
}

}  // namespace

void packed_gemm_avx2(const GemmShape& shape, const Block& a, const Block& b, const Block& out) {
  packed_gemm<Avx2>(shape, a, b, out);
}

void packed_gemm_avx512(const GemmShape& shape, const Block& a, const Block& b, const Block& out) {
  packed_gemm<Avx512>(shape, a, b, out);
}

}  // namespace titan::cpu
#endif
