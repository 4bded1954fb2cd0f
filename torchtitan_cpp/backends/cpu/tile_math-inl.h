// Float32 routines for tiles that fit the first-level cache. Highway includes this once per instruction set.
#if defined(TITAN_TILE_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TITAN_TILE_MATH_INL_H
#undef TITAN_TILE_MATH_INL_H
#else
#define TITAN_TILE_MATH_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace titan::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::CappedTag<float, 16>;
using Vector = hn::Vec<Floats>;
constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(Floats()));

HWY_INLINE Vector load(const float* from) { return hn::LoadU(Floats(), from); }
HWY_INLINE void store(Vector value, float* to) { hn::StoreU(value, Floats(), to); }
HWY_INLINE Vector splat(float value) { return hn::Set(Floats(), value); }

// 2^x for x <= 0, within 2 ulp. NaN stays NaN. Results below 2^-100 become zero, which keeps slow subnormal
// numbers out of later products.
HWY_INLINE Vector exp2_nonpositive(Vector x) {
  // The sum's last bits are x rounded to an integer, plus the exponent's bias.
  const Vector shifter = splat(0x1.8p23F + 127);
  const Vector shifted = hn::Add(x, shifter);
  const Vector fraction = hn::Sub(x, hn::Sub(shifted, shifter));
  Vector power = splat(0.00132647273F);  // minimax on [-1/2, 1/2], and exact at 0
  power = hn::MulAdd(power, fraction, splat(0.00967151299F));
  power = hn::MulAdd(power, fraction, splat(0.0555073358F));
  power = hn::MulAdd(power, fraction, splat(0.240222424F));
  // NOLINTNEXTLINE(modernize-use-std-numbers): fitted, and not quite ln 2
  power = hn::MulAdd(power, fraction, splat(0.693147004F));
  power = hn::MulAdd(power, fraction, splat(1));
  const auto exponent = hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Floats>(), shifted));
  return hn::IfThenZeroElse(hn::Lt(x, splat(-100)), hn::Mul(power, hn::BitCast(Floats(), exponent)));
}

// to[col][row] = factor * from[row][col]. Both sizes are multiples of 4.
HWY_INLINE void transpose(const float* from, int64_t rows, int64_t cols, float factor, float* to) {
#if HWY_TARGET == HWY_SCALAR
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t col = 0; col < cols; ++col) to[col * rows + row] = factor * from[row * cols + col];
  }
#else
  const hn::FixedTag<float, 4> d;
  const auto scale = hn::Set(d, factor);
  for (int64_t row = 0; row < rows; row += 4) {
    for (int64_t col = 0; col < cols; col += 4) {
      const float* source = from + row * cols + col;
      const auto r0 = hn::Mul(scale, hn::LoadU(d, source));
      const auto r1 = hn::Mul(scale, hn::LoadU(d, source + cols));
      const auto r2 = hn::Mul(scale, hn::LoadU(d, source + 2 * cols));
      const auto r3 = hn::Mul(scale, hn::LoadU(d, source + 3 * cols));
      const auto low02 = hn::InterleaveLower(d, r0, r2);
      const auto low13 = hn::InterleaveLower(d, r1, r3);
      const auto high02 = hn::InterleaveUpper(d, r0, r2);
      const auto high13 = hn::InterleaveUpper(d, r1, r3);
      float* target = to + col * rows + row;
      hn::StoreU(hn::InterleaveLower(d, low02, low13), d, target);
      hn::StoreU(hn::InterleaveUpper(d, low02, low13), d, target + rows);
      hn::StoreU(hn::InterleaveLower(d, high02, high13), d, target + 2 * rows);
      hn::StoreU(hn::InterleaveUpper(d, high02, high13), d, target + 3 * rows);
    }
  }
#endif
}

// c[rows,cols] = a[rows,depth] b[depth,cols]. `b` and `c` are dense, and `cols` is a multiple of kLanes.
struct TileProduct {
  const float* a = nullptr;
  int64_t a_stride = 0;
  const float* b = nullptr;
  float* c = nullptr;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t depth = 0;
};

enum class Left : uint8_t { kPlain, kTransposed };  // kTransposed: `a` is stored as [depth,rows]
enum class Result : uint8_t { kStore, kAdd };

// The part of `c` that is kRows by kVectors from (row, col), summed in registers.
template <Left kLeft, Result kResult, int kRows, int kVectors>
HWY_INLINE void multiply_in_registers(const TileProduct& p, int64_t row, int64_t col) {
  const int64_t row_step = kLeft == Left::kPlain ? p.a_stride : 1;
  const int64_t depth_step = kLeft == Left::kPlain ? 1 : p.a_stride;
  const float* a = p.a + row * row_step;
  const float* b = p.b + col;
  Vector sums[kRows * kVectors];
#pragma GCC unroll 16
  for (int i = 0; i < kRows * kVectors; ++i) sums[i] = hn::Zero(Floats());
  for (int64_t step = 0; step < p.depth; ++step, a += depth_step, b += p.cols) {
#pragma GCC unroll 16
    for (int i = 0; i < kRows * kVectors; ++i) {
      sums[i] = hn::MulAdd(splat(a[i / kVectors * row_step]), load(b + i % kVectors * kLanes), sums[i]);
    }
  }
#pragma GCC unroll 16
  for (int i = 0; i < kRows * kVectors; ++i) {
    float* c = p.c + (row + i / kVectors) * p.cols + col + i % kVectors * kLanes;
    store(kResult == Result::kAdd ? hn::Add(load(c), sums[i]) : sums[i], c);
  }
}

template <Left kLeft, Result kResult, int kVectors>
HWY_INLINE void multiply_columns(const TileProduct& p, int64_t col) {
  constexpr int kRows = HWY_TARGET == HWY_AVX2 && kVectors == 2 ? 6 : 8;  // AVX2 has only 16 registers
  int64_t row = 0;
  for (; row + kRows <= p.rows; row += kRows)
    multiply_in_registers<kLeft, kResult, kRows, kVectors>(p, row, col);
  for (; row + 4 <= p.rows; row += 4) multiply_in_registers<kLeft, kResult, 4, kVectors>(p, row, col);
  for (; row < p.rows; ++row) multiply_in_registers<kLeft, kResult, 1, kVectors>(p, row, col);
}

template <Left kLeft, Result kResult>
HWY_NOINLINE void multiply(const TileProduct& product) {
  const TileProduct p = product;  // a copy, which vector stores cannot alias
  int64_t col = 0;
  for (; col + 2 * kLanes <= p.cols; col += 2 * kLanes) multiply_columns<kLeft, kResult, 2>(p, col);
  if (col < p.cols) multiply_columns<kLeft, kResult, 1>(p, col);
}

}  // namespace titan::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
