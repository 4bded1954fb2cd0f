// The arithmetic of row kernels, in GCC vector extensions. The interpreter includes this once for each
// instruction set, and generated source starts with it, so it includes nothing. It follows tile.h and a
// definition of TITAN_LANES: 16 with AVX-512, 8 with AVX2, otherwise 4. No result depends on that number.

// The linter's advice on casts, `x != x` and constants needs headers. Element types are spelt as by name_of.
// NOLINTBEGIN(google-readability-casting, *-redundant-expression, *-std-numbers, *-naming)
#define TITAN_INLINE inline __attribute__((always_inline, unused))

constexpr int kLanes = TITAN_LANES;
using Floats __attribute__((vector_size(4 * kLanes))) = float;
using Ints __attribute__((vector_size(4 * kLanes))) = int;
using Bits __attribute__((vector_size(4 * kLanes))) = unsigned;
using Pairs __attribute__((vector_size(4 * kLanes))) = unsigned long long;
using Halves __attribute__((vector_size(2 * kLanes))) = unsigned short;
using Bytes __attribute__((vector_size(kLanes))) = unsigned char;
using FloatQuad __attribute__((vector_size(16))) = float;
using IntQuad __attribute__((vector_size(16))) = int;

constexpr unsigned kSignBit = 0x80000000;
constexpr int kExponentBits = 0x7f800000;
constexpr float kInfinity = __builtin_inff();
constexpr float kNan = __builtin_nanf("");

// Operations. A cast between vector types keeps the bits.

TITAN_INLINE Floats splat(float x) { return x - Floats{}; }
TITAN_INLINE Floats to_floats(Ints x) { return __builtin_convertvector(x, Floats); }
TITAN_INLINE Floats with_sign_of(Floats x, Floats magnitude) {
  return (Floats)((Bits)magnitude | ((Bits)x & kSignBit));
}

TITAN_INLINE Floats abs(Floats x) { return (Floats)((Bits)x & ~kSignBit); }
TITAN_INLINE Floats floor_power_of_two(Floats x) { return (Floats)((Bits)x & (kSignBit | kExponentBits)); }
TITAN_INLINE Floats swap_pairs(Floats x) { return (Floats)(((Pairs)x << 32) | ((Pairs)x >> 32)); }
TITAN_INLINE Floats max(Floats a, Floats b) { return a != a ? a : (a > b ? a : b); }
TITAN_INLINE Floats min(Floats a, Floats b) { return a != a ? a : (a < b ? a : b); }
TITAN_INLINE Floats less(Floats a, Floats b) { return a < b ? splat(1) : splat(0); }
TITAN_INLINE Floats equal(Floats a, Floats b) { return a == b ? splat(1) : splat(0); }
TITAN_INLINE Floats select(Floats test, Floats yes, Floats no) { return test != 0 ? yes : no; }

// The multipliers are the golden ratio's and MurmurHash3's.
TITAN_INLINE Floats hash(Floats a, Floats b) {
  Bits x = ((Bits)a * 0x9e3779b1) ^ (Bits)b;
  x = (x ^ (x >> 16)) * 0x85ebca6b;
  x = (x ^ (x >> 13)) * 0xc2b2ae35;
  return (Floats)((x >> 9) | 0x3f800000);
}

TITAN_INLINE Floats round_stochastically(Floats x, Floats noise) {
  return x != x ? x : (Floats)(((Bits)x + ((Bits)noise & 0xffff)) & 0xffff0000);
}

TITAN_INLINE Floats sqrt(Floats x) {
#if TITAN_LANES > 4
  __asm__("vsqrtps %1, %0" : "=v"(x) : "v"(x));
#else
  for (int i = 0; i < kLanes; ++i) x[i] = __builtin_sqrtf(x[i]);
#endif
  return x;
}

// ln 2 in two parts. The first is short, so its product with an exponent is exact.
constexpr float kLn2High = 0x1.62e4p-1F;
constexpr float kLn2Low = 0x1.7f7d1cp-20F;

// e^x = 2^n e^r, with |r| <= ln(2) / 2 and a Taylor series for e^r.
TITAN_INLINE Floats exp(Floats x) {
  x = 89 < x ? splat(89) : x;
  x = -104 > x ? splat(-104) : x;
  constexpr float kIntegerShift = 0x1.8p23F;  // the sum's last bit is worth 1
  const Floats shifted = x * 1.44269504F + kIntegerShift;
  const Floats n = shifted - kIntegerShift;
  const Floats r = (x - n * kLn2High) - n * kLn2Low;
  const Floats r2 = r * r;
  const Floats high = (1.0F / 24 + r * (1.0F / 120)) + r2 * (1.0F / 720 + r * (1.0F / 5040));
  const Floats series = 1 + (r + r2 * ((0.5F + r * (1.0F / 6)) + r2 * high));
  // 2^n as two normal factors, so that the product overflows and underflows as it should.
  const Bits biased = (Bits)shifted - ((Bits)splat(kIntegerShift) - 2 * 127);
  const Bits half = biased >> 1;
  return series * (Floats)(half << 23) * (Floats)((biased - half) << 23);
}

// x = 2^n (1 + f), with 1 + f within a factor of sqrt(2) of 1; log(1 + f) = 2 atanh(f / (2 + f)).
TITAN_INLINE Floats log(Floats x) {
  const Ints subnormal = x < 0x1p-126F;
  const Bits bits = (Bits)(subnormal ? x * 0x1p24F : x);
  const Ints exponent = (Ints)(bits - (Bits)splat(0.70710678F)) >> 23;
  const Floats f = (Floats)(bits - ((Bits)exponent << 23)) - 1;
  const Floats n = to_floats(exponent - (subnormal & 24));
  const Floats s = f / (2 + f);
  const Floats s2 = s * s;
  const Floats rest = s2 * (2.0F / 3 + s2 * (2.0F / 5 + s2 * (2.0F / 7 + s2 * (2.0F / 9))));
  Floats y = n * kLn2High + (f - (s * (f - rest) - n * kLn2Low));
  y = x < kInfinity ? y : x;
  y = x == 0 ? splat(-kInfinity) : y;
  return x < 0 ? splat(kNan) : y;
}

// Memory. Only the first `count` lanes are touched, and the others load as zero. GCC makes slow code for
// some conversions between lane widths, hence the assembly.

template <typename Vector, typename Element>
TITAN_INLINE Vector read_lanes(const Element* from, Index count) {
  Vector lanes = {};
  __builtin_memcpy(&lanes, from, count * sizeof(Element));
  return lanes;
}

template <typename Vector, typename Element>
TITAN_INLINE void write_lanes(Element* to, Vector lanes, Index count) {
  __builtin_memcpy(to, &lanes, count * sizeof(Element));
}

TITAN_INLINE Bits read_codes(const unsigned* from, Index count) { return read_lanes<Bits>(from, count); }

TITAN_INLINE Bits read_codes(const unsigned short* from, Index count) {
  const auto narrow = read_lanes<Halves>(from, count);
#if TITAN_LANES > 4
  Bits wide;
  __asm__("vpmovzxwd %1, %0" : "=v"(wide) : "v"(narrow));
  return wide;
#else
  return __builtin_convertvector(narrow, Bits);
#endif
}

TITAN_INLINE Bits read_codes(const unsigned char* from, Index count) {
#if TITAN_LANES > 4
  using Register __attribute__((vector_size(16))) = long long;
#if TITAN_LANES == 16
  const auto narrow = read_lanes<Register>(from, count);
#else
  const Register narrow = {read_lanes<long long>(from, count), 0};
#endif
  Bits wide;
  __asm__("vpmovzxbd %1, %0" : "=v"(wide) : "v"(narrow));
  return wide;
#else
  return __builtin_convertvector(__builtin_convertvector(read_lanes<Bytes>(from, count), Halves), Bits);
#endif
}

TITAN_INLINE void write_codes(unsigned* to, Bits codes, Index count) { write_lanes(to, codes, count); }

TITAN_INLINE void write_codes(unsigned short* to, Bits codes, Index count) {
#if TITAN_LANES == 16
  Halves narrow;
  __asm__("vpmovdw %1, %0" : "=v"(narrow) : "v"(codes));
  write_lanes(to, narrow, count);
#else
  write_lanes(to, __builtin_convertvector(codes, Halves), count);
#endif
}

TITAN_INLINE void write_codes(unsigned char* to, Bits codes, Index count) {
#if TITAN_LANES == 16
  Bytes narrow;
  __asm__("vpmovdb %1, %0" : "=v"(narrow) : "v"(codes));
  write_lanes(to, narrow, count);
#else
  write_lanes(to, __builtin_convertvector(__builtin_convertvector(codes, Halves), Bytes), count);
#endif
}

// Element types, with the conversions of base/dtype.h. A code is an element's bits, in the low end of a lane.

#define TITAN_MEMBER static inline __attribute__((always_inline))

struct f32 {
  using Code = unsigned;
  TITAN_MEMBER Floats decode(Bits code) { return (Floats)code; }
  TITAN_MEMBER Bits encode(Floats x) { return (Bits)x; }
  TITAN_MEMBER Floats round(Floats x) { return x; }
};

struct i32 {
  using Code = unsigned;
  TITAN_MEMBER Floats decode(Bits code) { return to_floats((Ints)code); }
  TITAN_MEMBER Bits encode(Floats x) {
    const Floats whole = abs(x) < 0x1p23F ? with_sign_of(x, (abs(x) + 0x1p23F) - 0x1p23F) : x;
    return (Bits) __builtin_convertvector(whole, Ints);
  }
  TITAN_MEMBER Floats round(Floats x) { return decode(encode(x)); }
};

struct bf16 {
  using Code = unsigned short;
  TITAN_MEMBER Bits carry(Floats x) {
    const Bits bits = (Bits)x;
    return x != x ? bits | 0x400000 : bits + 0x7fff + ((bits >> 16) & 1);
  }
  TITAN_MEMBER Floats decode(Bits code) { return (Floats)(code << 16); }
  TITAN_MEMBER Bits encode(Floats x) { return carry(x) >> 16; }
  TITAN_MEMBER Floats round(Floats x) { return (Floats)(carry(x) & 0xffff0000); }
};

template <int kMantissa, int kMinExponent, int kMaxCode, bool kHasInfinity>
struct Float8 {
  using Code = unsigned char;
  static constexpr int kShift = 23 - kMantissa;
  static constexpr int kMinNormal = (127 + kMinExponent) << 23;  // as float32 bits
  static constexpr int kRebias = kMinNormal - (1 << 23);
  static constexpr int kMax = (kMaxCode << kShift) + kRebias;

  TITAN_MEMBER Ints saturate(Floats x) {
    const Ints magnitude = (Ints)abs(x);
    return magnitude < kMax ? magnitude : Ints{} + kMax;
  }
  TITAN_MEMBER Ints binade(Ints magnitude) {
    const Ints power = magnitude & kExponentBits;
    return power > kMinNormal ? power : Ints{} + kMinNormal;
  }
  // A float32 whose last bit is worth one float8 step here, so that adding it rounds.
  TITAN_MEMBER Floats rounder(Ints magnitude) { return (Floats)(binade(magnitude) + (kShift << 23)); }

  TITAN_MEMBER Floats decode(Bits byte) {
    const Ints code = (Ints)(byte & 0x7f);
    const Floats subnormal = to_floats(code) * (Floats)(Ints{} + (kMinNormal - (kMantissa << 23)));
    Floats magnitude = code < (1 << kMantissa) ? subnormal : (Floats)((code << kShift) + kRebias);
    magnitude = code > kMaxCode ? splat(kNan) : magnitude;
    if (kHasInfinity) magnitude = code == kMaxCode + 1 ? splat(kInfinity) : magnitude;
    return with_sign_of((Floats)(byte << 24), magnitude);
  }
  TITAN_MEMBER Bits encode(Floats x) {
    const Ints magnitude = saturate(x);
    const Ints steps = (Ints)((Floats)magnitude + rounder(magnitude)) - (Ints)rounder(magnitude);
    const Ints code = ((binade(magnitude) - kMinNormal) >> kShift) + steps;
    return (Bits)(x != x ? Ints{} + 0x7f : code) | (((Bits)x >> 24) & 0x80);
  }
  TITAN_MEMBER Floats round(Floats x) {
    const Ints magnitude = saturate(x);
    const Floats rounded = ((Floats)magnitude + rounder(magnitude)) - rounder(magnitude);
    return with_sign_of(x, x != x ? splat(kNan) : rounded);
  }
};
using e4m3 = Float8<3, -6, 0x7e, false>;
using e5m2 = Float8<2, -14, 0x7b, true>;

template <typename Type>
TITAN_INLINE Floats load(const void* data, Index index, Index count = kLanes) {
  return Type::decode(read_codes(static_cast<const typename Type::Code*>(data) + index, count));
}

template <typename Type>
TITAN_INLINE void store(void* data, Index index, Floats x, Index count = kLanes) {
  write_codes(static_cast<typename Type::Code*>(data) + index, Type::encode(x), count);
}

// From a row of `period` elements that starts at `index` and repeats. `col` is a multiple of kLanes.
template <typename Type>
TITAN_INLINE Floats load_repeating(const void* data, Index index, Index period, Index col) {
  Index at = static_cast<unsigned long long>(col) % period;
  if (period % kLanes == 0 || at + kLanes <= period) return load<Type>(data, index + at);
  typename Type::Code codes[kLanes];
  for (int i = 0; i < kLanes; ++i, at = at + 1 == period ? 0 : at + 1) {
    codes[i] = static_cast<const typename Type::Code*>(data)[index + at];
  }
  return load<Type>(codes, 0);
}

// Reductions along a segment of a row.

TITAN_INLINE Floats first_lanes(Floats x, Index count, float otherwise) {
  if (count == kLanes) return x;
  const int numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return read_lanes<Ints>(numbers, kLanes) < static_cast<int>(count) ? x : splat(otherwise);
}

// Column c goes to running sum c % 16, whatever the vector width. Narrower vectors take turns by rotating,
// which the tree in `result` does not notice.
struct Sum {
  static constexpr int kParts = kMaxLanes / kLanes;
  Floats parts[kParts];

  TITAN_MEMBER Sum start() { return {}; }
  TITAN_MEMBER Floats combine(Floats a, Floats b) { return a + b; }
  TITAN_MEMBER Sum add(Sum sum, Floats x, Index count = kLanes) {
    Sum next;
    for (int i = 1; i < kParts; ++i) next.parts[i - 1] = sum.parts[i];
    next.parts[kParts - 1] = sum.parts[0] + first_lanes(x, count, 0);
    return next;
  }
  TITAN_MEMBER float result(Sum sum) {
    FloatQuad quads[4];
    __builtin_memcpy(quads, sum.parts, sizeof quads);
    const FloatQuad quad = (quads[0] + quads[2]) + (quads[1] + quads[3]);
    return (quad[0] + quad[2]) + (quad[1] + quad[3]);
  }
};

// Compares integers that sort as the floats do, with NaN on top, so the order makes no difference.
struct Max {
  Ints keys;

  TITAN_MEMBER Ints flip_negatives(Ints x) { return x ^ (Ints)((Bits)(x >> 31) >> 1); }
  TITAN_MEMBER Max start() { return {flip_negatives((Ints)splat(-kInfinity))}; }
  TITAN_MEMBER Floats combine(Floats a, Floats b) { return max(a, b); }
  TITAN_MEMBER Max add(Max largest, Floats x, Index count = kLanes) {
    x = first_lanes(x, count, -kInfinity);
    const Ints keys = x != x ? (Ints)splat(kNan) : flip_negatives((Ints)x);
    return {keys > largest.keys ? keys : largest.keys};
  }
  TITAN_MEMBER float result(Max largest) {
    IntQuad quads[kLanes / 4];
    __builtin_memcpy(quads, &largest.keys, sizeof quads);
    IntQuad quad = quads[0];
    for (int i = 1; i < kLanes / 4; ++i) quad = quads[i] > quad ? quads[i] : quad;
    int key = quad[0];
    for (int i = 1; i < 4; ++i) key = quad[i] > key ? quad[i] : key;
    return ((Floats)flip_negatives(Ints{} + key))[0];
  }
};

// Folds `x` into a padded row of partial results.
template <typename Reducer>
TITAN_INLINE void reduce_into(void* partials, Index col, Floats x) {
  store<f32>(partials, col, Reducer::combine(load<f32>(partials, col), x));
}

#undef TITAN_MEMBER
#undef TITAN_INLINE
// NOLINTEND(google-readability-casting, *-redundant-expression, *-std-numbers, *-naming)
