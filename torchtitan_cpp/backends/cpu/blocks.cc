#include "torchtitan_cpp/backends/cpu/blocks.h"

#include <algorithm>
#include <cstring>

#include "torchtitan_cpp/backends/cpu/simd_targets.h"
#include "torchtitan_cpp/base/error.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "torchtitan_cpp/backends/cpu/blocks.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace titan::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
// By way of float16, which these CPUs widen in one instruction.
template <DType kType, class D>
HWY_INLINE hn::Vec<D> load_float8(D d, const uint8_t* from) {
  const hn::Rebind<int16_t, D> dh;
  const auto bytes =
      hn::PromoteTo(dh, hn::LoadU(hn::Rebind<int8_t, D>(), reinterpret_cast<const int8_t*>(from)));
  const auto widen = [d](auto halves) {
    return hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::float16_t, D>(), halves));
  };
  if constexpr (kType == DType::kFloat8E5M2) return widen(hn::ShiftLeft<8>(bytes));
  // The exponent's top bit stays clear, so the value is 2^8 too small. Only NaN's code carries into that bit.
  const auto top = hn::Set(dh, 0x4000);
  const auto halves = hn::AndNot(top, hn::ShiftLeft<7>(bytes));
  const auto carry = hn::And(hn::Add(halves, hn::Set(dh, 1 << 7)), top);
  return hn::Mul(widen(hn::Or(halves, carry)), hn::Set(d, 0x1p8F));
}
#else
template <DType kType, class D>
HWY_INLINE hn::Vec<D> load_float8(D d, const uint8_t* from) {
  constexpr bool kE4M3 = kType == DType::kFloat8E4M3;
  constexpr int kMantissaBits = kE4M3 ? 3 : 2;
  constexpr int kBias = kE4M3 ? 7 : 15;
  constexpr int kLargestFinite = kE4M3 ? 0x7e : 0x7b;
  constexpr float kSubnormalStep = kE4M3 ? 0x1p-9F : 0x1p-16F;
  const hn::RebindToSigned<D> di;
  const auto bytes = hn::PromoteTo(di, hn::LoadU(hn::Rebind<uint8_t, D>(), from));
  const auto code = hn::And(bytes, hn::Set(di, 0x7f));
  const auto fields = hn::ShiftLeft<23 - kMantissaBits>(code);
  auto bits = hn::Add(fields, hn::Set(di, (127 - kBias) << 23));
  bits = hn::IfThenElse(hn::Lt(code, hn::Set(di, 1 << kMantissaBits)),
                        hn::BitCast(di, hn::Mul(hn::ConvertTo(d, code), hn::Set(d, kSubnormalStep))), bits);
  // With a full exponent, a mantissa of zero is infinity and any other is NaN, as in float8.
  bits = hn::IfThenElse(hn::Gt(code, hn::Set(di, kLargestFinite)), hn::Or(fields, hn::Set(di, 0xff << 23)),
                        bits);
  return hn::BitCast(d, hn::Or(bits, hn::ShiftLeft<24>(hn::Xor(bytes, code))));
}
#endif

template <DType kType, class D>
HWY_INLINE hn::Vec<D> load(D d, const void* data, int64_t index) {
  const hn::RebindToSigned<D> di;
  if constexpr (kType == DType::kFloat32) {
    return hn::LoadU(d, static_cast<const float*>(data) + index);
  } else if constexpr (kType == DType::kBFloat16) {
    const auto halves = hn::LoadU(hn::Rebind<uint16_t, D>(), static_cast<const uint16_t*>(data) + index);
    return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(di, halves)));
  } else {
    return load_float8<kType>(d, static_cast<const uint8_t*>(data) + index);
  }
}

template <bool kRound, class D>
HWY_INLINE void store_bfloat16(D /*d*/, hn::Vec<D> value, uint16_t* to) {
  const hn::RebindToSigned<D> di;
  auto bits = hn::BitCast(di, value);
  if constexpr (kRound) {
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(di, 1));
    bits = hn::IfThenElse(hn::RebindMask(di, hn::IsNaN(value)), hn::Or(bits, hn::Set(di, 0x40 << 16)),
                          hn::Add(bits, hn::Add(odd, hn::Set(di, 0x7fff))));
  }
  const hn::Rebind<int16_t, D> dh;
  const hn::Rebind<uint16_t, D> du;
  hn::StoreU(hn::BitCast(du, hn::DemoteTo(dh, hn::ShiftRight<16>(bits))), du, to);
}

enum class Write : uint8_t { kFloat32, kBFloat16, kAdd };

// Does whole vectors from `col` on, and returns the first column that is left.
template <DType kFrom, Write kWrite, class D>
HWY_INLINE int64_t transfer_vectors(D d, const void* from, void* to, int64_t col, int64_t cols) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  for (; col + lanes <= cols; col += lanes) {
    auto value = load<kFrom>(d, from, col);
    if constexpr (kWrite == Write::kAdd) value = hn::Add(load<DType::kFloat32>(d, to, col), value);
    if constexpr (kWrite == Write::kBFloat16) {
      store_bfloat16<kFrom == DType::kFloat32>(d, value, static_cast<uint16_t*>(to) + col);
    } else {
      hn::StoreU(value, d, static_cast<float*>(to) + col);
    }
  }
  return col;
}

template <DType kFrom, Write kWrite>
void transfer_rows(Block from, Block to, int64_t rows, int64_t cols) {
  constexpr int64_t kRowsAhead = 8;
  const int64_t from_step = from.stride * size_of(kFrom);
  const int64_t to_step = to.stride * size_of(to.dtype);
  for (int64_t row = 0; row < rows; ++row) {
    const void* source = static_cast<const std::byte*>(from.data) + row * from_step;
    void* target = static_cast<std::byte*>(to.data) + row * to_step;
    // The CPU's own prefetcher does not follow short rows that lie far apart.
    const int64_t ahead = std::min(row + kRowsAhead, rows - 1);
    __builtin_prefetch(static_cast<const std::byte*>(from.data) + ahead * from_step);
    __builtin_prefetch(static_cast<const std::byte*>(to.data) + ahead * to_step);
    if constexpr (kFrom == DType::kBFloat16 && kWrite == Write::kBFloat16) {
      std::memcpy(target, source, cols * size_of(kFrom));
    } else {
      const int64_t done = transfer_vectors<kFrom, kWrite>(hn::ScalableTag<float>(), source, target, 0, cols);
      transfer_vectors<kFrom, kWrite>(hn::CappedTag<float, 1>(), source, target, done, cols);
    }
  }
}

template <Write kWrite>
void transfer(const Block& from, const Block& to, int64_t rows, int64_t cols) {
  switch (from.dtype) {
    case DType::kFloat32:
      return transfer_rows<DType::kFloat32, kWrite>(from, to, rows, cols);
    case DType::kBFloat16:
      return transfer_rows<DType::kBFloat16, kWrite>(from, to, rows, cols);
    case DType::kFloat8E4M3:
      return transfer_rows<DType::kFloat8E4M3, kWrite>(from, to, rows, cols);
    case DType::kFloat8E5M2:
      return transfer_rows<DType::kFloat8E5M2, kWrite>(from, to, rows, cols);
    case DType::kInt32:
      fail("a block of integers cannot be converted");
  }
}

void convert(const Block& from, const Block& to, int64_t rows, int64_t cols) {
  if (to.dtype == DType::kFloat32) {
    transfer<Write::kFloat32>(from, to, rows, cols);
  } else {
    check(to.dtype == DType::kBFloat16, "a block cannot be converted to {}", name_of(to.dtype));
    transfer<Write::kBFloat16>(from, to, rows, cols);
  }
}

void add(const Block& from, const Block& onto, int64_t rows, int64_t cols) {
  transfer<Write::kAdd>(from, onto, rows, cols);
}

void scale(const Block& block, int64_t rows, int64_t cols, const float* row_factors, const float* col_factors,
           bool rowwise) {
  const hn::ScalableTag<float> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const auto shared_factor = hn::Set(d, *col_factors);
  for (int64_t row = 0; row < rows; ++row) {
    float* values = block.floats() + row * block.stride;
    const float row_factor = row_factors[rowwise ? row : 0];
    int64_t col = 0;
    for (; col + lanes <= cols; col += lanes) {
      // The factors first: a huge one alone could overflow a product that is finite.
      const auto factor =
          hn::Mul(hn::Set(d, row_factor), rowwise ? hn::LoadU(d, col_factors + col) : shared_factor);
      hn::StoreU(hn::Mul(hn::LoadU(d, values + col), factor), d, values + col);
    }
    for (; col < cols; ++col) values[col] *= row_factor * col_factors[rowwise ? col : 0];
  }
}

const char* target_name() { return hwy::TargetName(HWY_TARGET); }

}  // namespace
}  // namespace titan::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace titan::cpu {

HWY_EXPORT(convert);
HWY_EXPORT(add);
HWY_EXPORT(scale);
HWY_EXPORT(target_name);

void convert_block(const Block& from, const Block& to, int64_t rows, int64_t cols) {
  HWY_DYNAMIC_DISPATCH(convert)(from, to, rows, cols);
}

void add_block(const Block& from, const Block& onto, int64_t rows, int64_t cols) {
  HWY_DYNAMIC_DISPATCH(add)(from, onto, rows, cols);
}

void scale_block(const Block& block, int64_t rows, int64_t cols, const float* row_factors,
                 const float* col_factors, bool rowwise) {
  HWY_DYNAMIC_DISPATCH(scale)(block, rows, cols, row_factors, col_factors, rowwise);
}

std::string_view simd_name() { return HWY_DYNAMIC_DISPATCH(target_name)(); }

}  // namespace titan::cpu
#endif
