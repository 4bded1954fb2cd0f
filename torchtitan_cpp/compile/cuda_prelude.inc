// What generated CUDA kernels are made of. It follows definitions of kThreads, the size of a block, and of
// kVector, the number of adjacent columns that a thread takes at once. It includes nothing, and away from a
// GPU it is plain C++17.

#define TITAN_DEVICE __device__ __forceinline__
#ifdef __CUDA_ARCH__
#define TITAN_ARCH __CUDA_ARCH__
#define TITAN_UNROLL _Pragma("unroll")
#define TITAN_NO_UNROLL _Pragma("unroll 1")
#else
#define TITAN_ARCH 0
#define TITAN_UNROLL
#define TITAN_NO_UNROLL
#endif
#define TITAN_FOR(i, count) TITAN_UNROLL for (int i = 0; i < (count); ++i)
#define kInfinity __uint_as_float(0x7f800000)
#define kNan __uint_as_float(0x7fc00000)

using Index = long long;
constexpr unsigned kSignBit = 0x80000000;
constexpr unsigned kExponentBits = 0x7f800000;

// Operations.

TITAN_DEVICE float abs(float x) { return fabsf(x); }
TITAN_DEVICE float exp(float x) { return expf(x); }
TITAN_DEVICE float log(float x) { return logf(x); }
TITAN_DEVICE float sqrt(float x) { return sqrtf(x); }
TITAN_DEVICE float less(float a, float b) { return a < b ? 1.0F : 0.0F; }
TITAN_DEVICE float equal(float a, float b) { return a == b ? 1.0F : 0.0F; }
TITAN_DEVICE float select(float test, float yes, float no) { return test != 0 ? yes : no; }
TITAN_DEVICE float floor_power_of_two(float x) {
  return __uint_as_float(__float_as_uint(x) & (kSignBit | kExponentBits));
}

TITAN_DEVICE float hash(float a, float b) {
  unsigned x = (__float_as_uint(a) * 0x9e3779b1) ^ __float_as_uint(b);
  x = (x ^ (x >> 16)) * 0x85ebca6b;
  x = (x ^ (x >> 13)) * 0xc2b2ae35;
  return __uint_as_float((x >> 9) | 0x3f800000);
}

TITAN_DEVICE float round_stochastically(float x, float noise) {
  return x != x ? x : __uint_as_float((__float_as_uint(x) + (__float_as_uint(noise) & 0xffff)) & 0xffff0000);
}

// +0 counts as more than -0, so the order of a reduction makes no difference.
TITAN_DEVICE float max(float a, float b) {
#if TITAN_ARCH >= 800
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(a) : "f"(a), "f"(b));
  return a;
#else
  if (a == b) return __uint_as_float(__float_as_uint(a) & __float_as_uint(b));
  return a != a || a > b ? a : b;
#endif
}

TITAN_DEVICE float min(float a, float b) { return -max(-a, -b); }

struct Floats {
  float at[kVector];

  Floats() = default;
  TITAN_DEVICE Floats(float x) { TITAN_FOR(i, kVector) at[i] = x; }
};

#define TITAN_EACH(element)                \
  Floats y;                                \
  TITAN_FOR(i, kVector) y.at[i] = element; \
  return y

// clang-format off
TITAN_DEVICE Floats operator-(Floats a) { TITAN_EACH(-a.at[i]); }
TITAN_DEVICE Floats abs(Floats a) { TITAN_EACH(abs(a.at[i])); }
TITAN_DEVICE Floats exp(Floats a) { TITAN_EACH(exp(a.at[i])); }
TITAN_DEVICE Floats log(Floats a) { TITAN_EACH(log(a.at[i])); }
TITAN_DEVICE Floats sqrt(Floats a) { TITAN_EACH(sqrt(a.at[i])); }
TITAN_DEVICE Floats floor_power_of_two(Floats a) { TITAN_EACH(floor_power_of_two(a.at[i])); }
TITAN_DEVICE Floats swap_pairs(Floats a) { TITAN_EACH(a.at[(i ^ 1) % kVector]); }
TITAN_DEVICE Floats operator+(Floats a, Floats b) { TITAN_EACH(a.at[i] + b.at[i]); }
TITAN_DEVICE Floats operator-(Floats a, Floats b) { TITAN_EACH(a.at[i] - b.at[i]); }
TITAN_DEVICE Floats operator*(Floats a, Floats b) { TITAN_EACH(a.at[i] * b.at[i]); }
TITAN_DEVICE Floats operator/(Floats a, Floats b) { TITAN_EACH(a.at[i] / b.at[i]); }
TITAN_DEVICE Floats max(Floats a, Floats b) { TITAN_EACH(max(a.at[i], b.at[i])); }
TITAN_DEVICE Floats min(Floats a, Floats b) { TITAN_EACH(min(a.at[i], b.at[i])); }
TITAN_DEVICE Floats less(Floats a, Floats b) { TITAN_EACH(less(a.at[i], b.at[i])); }
TITAN_DEVICE Floats equal(Floats a, Floats b) { TITAN_EACH(equal(a.at[i], b.at[i])); }
TITAN_DEVICE Floats hash(Floats a, Floats b) { TITAN_EACH(hash(a.at[i], b.at[i])); }
TITAN_DEVICE Floats round_stochastically(Floats a, Floats b) { TITAN_EACH(round_stochastically(a.at[i], b.at[i])); }
TITAN_DEVICE Floats select(Floats a, Floats b, Floats c) { TITAN_EACH(select(a.at[i], b.at[i], c.at[i])); }
// clang-format on

// Element types, with the conversions of base/dtype.h but for which NaN comes out. A code is an element's
// bits. Types narrower than a word encode two elements at once, as the hardware does.

struct f32 {
  using Code = unsigned;
  static TITAN_DEVICE float decode(unsigned code) { return __uint_as_float(code); }
  static TITAN_DEVICE unsigned encode(float x) { return __float_as_uint(x); }
  static TITAN_DEVICE float round(float x) { return x; }
  static TITAN_DEVICE Floats round(Floats x) { return x; }
};

struct i32 {
  using Code = unsigned;
  static TITAN_DEVICE float decode(unsigned code) { return static_cast<float>(static_cast<int>(code)); }
  static TITAN_DEVICE unsigned encode(float x) { return static_cast<int>(rintf(x)); }
  static TITAN_DEVICE float round(float x) { return decode(encode(x)); }
  static TITAN_DEVICE Floats round(Floats x) { TITAN_EACH(round(x.at[i])); }
};

struct bf16 {
  using Code = unsigned short;
  static TITAN_DEVICE float decode(unsigned code) { return __uint_as_float(code << 16); }
  static TITAN_DEVICE unsigned encode_one(float x) {
    const unsigned bits = __float_as_uint(x);
    return (x != x ? bits | 0x400000 : bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
  }
  static TITAN_DEVICE unsigned encode(float low, float high = 0) {
#if TITAN_ARCH >= 800
    unsigned codes;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(codes) : "f"(high), "f"(low));
    return codes;
#else
    return encode_one(low) | encode_one(high) << 16;
#endif
  }
  static TITAN_DEVICE float round(float x) { return __uint_as_float(encode(0, x)); }
  static TITAN_DEVICE Floats round(Floats x) {
    Floats y;
    TITAN_FOR(i, kVector) {
      const unsigned codes = encode(x.at[i & ~1], x.at[(i | 1) % kVector]);  // one conversion for the pair
      y.at[i] = __uint_as_float(i % 2 == 0 ? codes << 16 : codes & 0xffff0000);
    }
    return y;
  }
};

template <int kMantissa, int kMinExponent, unsigned kMaxCode>
struct Float8 {
  using Code = unsigned char;
  static constexpr int kShift = 23 - kMantissa;
  static constexpr unsigned kMinNormal = (127 + kMinExponent) << 23;  // as float32 bits
  static constexpr unsigned kRebias = kMinNormal - (1 << 23);
  static constexpr unsigned kMax = (kMaxCode << kShift) + kRebias;

  static TITAN_DEVICE float decode(unsigned byte) {
#if TITAN_ARCH >= 890
    unsigned halves = byte << 8;  // e5m2 is the upper byte of a float16
    if constexpr (kMantissa == 3)
      asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(static_cast<unsigned short>(byte)));
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(static_cast<unsigned short>(halves)));
    return x;
#else
    const unsigned code = byte & 0x7f;
    const float subnormal = static_cast<float>(code) * __uint_as_float(kMinNormal - (kMantissa << 23));
    float magnitude = code < (1 << kMantissa) ? subnormal : __uint_as_float((code << kShift) + kRebias);
    if (code > kMaxCode) magnitude = kMantissa == 2 && code == kMaxCode + 1 ? kInfinity : kNan;
    return __uint_as_float(__float_as_uint(magnitude) | (byte & 0x80) << 24);
#endif
  }
  static TITAN_DEVICE unsigned encode_one(float x) {
    const unsigned bits = __float_as_uint(x);
    const unsigned magnitude = (bits & ~kSignBit) < kMax ? bits & ~kSignBit : kMax;
    const unsigned binade = magnitude > kMinNormal ? magnitude & kExponentBits : kMinNormal;
    const unsigned rounder = binade + (kShift << 23);  // its last bit is worth one float8 step
    const unsigned steps = __float_as_uint(__uint_as_float(magnitude) + __uint_as_float(rounder)) - rounder;
    return (x != x ? 0x7f : ((binade - kMinNormal) >> kShift) + steps) | ((bits >> 24) & 0x80);
  }
  static TITAN_DEVICE unsigned encode(float low, float high = 0) {
#if TITAN_ARCH >= 890
    unsigned short codes;
    if constexpr (kMantissa == 3) {
      asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(codes) : "f"(high), "f"(low));
    } else {
      asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(codes) : "f"(high), "f"(low));
    }
    return codes;
#else
    return encode_one(low) | encode_one(high) << 8;
#endif
  }
  static TITAN_DEVICE float round(float x) { return decode(encode(x)); }
  static TITAN_DEVICE Floats round(Floats x) { TITAN_EACH(round(x.at[i])); }
};
using e4m3 = Float8<3, -6, 0x7e>;
using e5m2 = Float8<2, -14, 0x7b>;

// Memory. With kAligned, `data` is aligned to 16 bytes and `index` is a multiple of the pack's length.

template <int kWords>
struct alignas(4 * kWords) Access {
  unsigned words[kWords];
};

// One access to global memory, aligned to its size. Left to itself, the compiler splits some of them.
template <int kWords>
TITAN_DEVICE void read_words(const void* from, unsigned* w) {
#if TITAN_ARCH >= 800
  if constexpr (kWords == 4) {
    asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])
                 : "l"(from)
                 : "memory");
  } else if constexpr (kWords == 2) {
    asm volatile("ld.global.v2.u32 {%0, %1}, [%2];" : "=r"(w[0]), "=r"(w[1]) : "l"(from) : "memory");
  } else {
    w[0] = *static_cast<const unsigned*>(from);
  }
#else
  const Access<kWords> access = *static_cast<const Access<kWords>*>(from);
  TITAN_FOR(i, kWords) w[i] = access.words[i];
#endif
}

template <int kWords>
TITAN_DEVICE void write_words(void* to, const unsigned* w) {
#if TITAN_ARCH >= 800
  if constexpr (kWords == 4) {
    asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(w[0]), "r"(w[1]), "r"(w[2]),
                 "r"(w[3])
                 : "memory");
  } else if constexpr (kWords == 2) {
    asm volatile("st.global.v2.u32 [%0], {%1, %2};" ::"l"(to), "r"(w[0]), "r"(w[1]) : "memory");
  } else {
    *static_cast<unsigned*>(to) = w[0];
  }
#else
  Access<kWords> access;
  TITAN_FOR(i, kWords) access.words[i] = w[i];
  *static_cast<Access<kWords>*>(to) = access;
#endif
}

// Adjacent elements, as they lie in memory.
template <typename Type, int kCount = kVector>
struct Pack {
  using Code = typename Type::Code;
  static constexpr int kSize = sizeof(Code);
  static constexpr int kWords = (kCount * kSize + 3) / 4;
  static constexpr int kAccessWords = kWords < 4 ? kWords : 4;
  unsigned words[kWords];

  TITAN_DEVICE Code code(int i) const {
    return static_cast<Code>(words[i * kSize / 4] >> (i * kSize % 4 * 8));
  }
  // In rising order of `i`.
  TITAN_DEVICE void put(int i, unsigned codes) {
    const int shift = i * kSize % 4 * 8;
    words[i * kSize / 4] = shift == 0 ? codes : words[i * kSize / 4] | codes << shift;
  }

  TITAN_DEVICE Floats decode() const { TITAN_EACH(Type::decode(code(i))); }
  static TITAN_DEVICE Pack encode(Floats x) {
    Pack pack;
    if constexpr (kSize == 4 || kCount == 1) {
      TITAN_FOR(i, kCount) pack.put(i, Type::encode(x.at[i]));
    } else {
      TITAN_FOR(i, kCount / 2) pack.put(2 * i, Type::encode(x.at[2 * i], x.at[2 * i + 1]));
    }
    return pack;
  }

  template <bool kAligned>
  TITAN_DEVICE void read(const void* data, Index index) {
    const Code* from = static_cast<const Code*>(data) + index;
    if constexpr (kAligned && kCount * kSize >= 4) {
      TITAN_FOR(i, kWords / kAccessWords) read_words<kAccessWords>(from + i * 16 / kSize, words + i * 4);
    } else {
      TITAN_FOR(i, kCount) put(i, from[i]);
    }
  }

  // From a row of kPeriod elements that starts at `index` and repeats.
  template <bool kAligned, Index kPeriod>
  TITAN_DEVICE void read_repeating(const void* data, Index index, unsigned long long col) {
    if constexpr (kPeriod % kCount == 0) {
      read<kAligned>(data, index + col % kPeriod);
    } else {
      Index at = col % kPeriod;
      TITAN_FOR(i, kCount) {
        put(i, static_cast<const Code*>(data)[index + at]);
        at = at + 1 == kPeriod ? 0 : at + 1;
      }
    }
  }

  template <bool kAligned>
  TITAN_DEVICE void write(void* data, Index index) const {
    Code* to = static_cast<Code*>(data) + index;
    if constexpr (kAligned && kCount * kSize >= 4) {
      TITAN_FOR(i, kWords / kAccessWords) write_words<kAccessWords>(to + i * 16 / kSize, words + i * 4);
    } else {
      TITAN_FOR(i, kCount) to[i] = code(i);
    }
  }

  // For float32.
  template <bool kAligned>
  TITAN_DEVICE void add_to(void* data, Index index) const {
    Pack sum;
    sum.template read<kAligned>(data, index);
    TITAN_FOR(i, kCount) sum.words[i] = f32::encode(f32::decode(sum.words[i]) + f32::decode(words[i]));
    sum.template write<kAligned>(data, index);
  }
};

template <typename Type>
TITAN_DEVICE float load_one(const void* data, Index index) {
  return Type::decode(static_cast<const typename Type::Code*>(data)[index]);
}

template <typename Type, bool kAccumulate>
TITAN_DEVICE void store_one(void* data, Index index, float x) {
  using Code = typename Type::Code;
  if constexpr (kAccumulate) x = load_one<Type>(data, index) + x;
  static_cast<Code*>(data)[index] = static_cast<Code>(Type::encode(x));
}

TITAN_DEVICE unsigned misalignment(const void* data) {
  return reinterpret_cast<unsigned long long>(data) % 16;
}

// A tile of a transposed output, in shared memory. A spare word after each column spreads it over the banks.
template <typename Type, int kRows, int kCols>
struct Staging {
  using Code = typename Type::Code;
  static constexpr int kSize = sizeof(Code);
  alignas(4) Code codes[kCols][kRows + 4 / kSize];

  TITAN_DEVICE void put(int row, int col, Floats x) {
    const Pack<Type> pack = Pack<Type>::encode(x);
    TITAN_FOR(i, kVector) codes[col + i][row] = pack.code(i);
  }

  // By the whole block, kCount elements at a time. That divides kGridRows.
  template <bool kAligned, bool kAccumulate, int kCount, Index kGridRows, Index kGridCols>
  TITAN_DEVICE void flush(void* data, Index first_row, Index first_col) const {
    for (int i = threadIdx.x; i < kCols * (kRows / kCount); i += kThreads) {
      const int col = i / (kRows / kCount);
      const int row = i % (kRows / kCount) * kCount;
      if (first_row + row >= kGridRows || first_col + col >= kGridCols) continue;
      Pack<Type, kCount> pack;
      if constexpr (kCount * kSize >= 4) {
        TITAN_FOR(j, pack.kWords) pack.words[j] = reinterpret_cast<const unsigned*>(&codes[col][row])[j];
      } else {
        pack.template read<false>(codes[col], row);
      }
      const Index index = (first_col + col) * kGridRows + first_row + row;
      if constexpr (kAccumulate) {
        pack.template add_to<kAligned>(data, index);
      } else {
        pack.template write<kAligned>(data, index);
      }
    }
  }
};

// Reductions. A thread's running sum is a float64, so that long rows stay accurate.

struct Sum {
  double state = 0;

  static TITAN_DEVICE float identity() { return 0; }
  static TITAN_DEVICE float combine(float a, float b) { return a + b; }
  TITAN_DEVICE void add(float x) { state += x; }
  TITAN_DEVICE float result() const { return static_cast<float>(state); }
};

struct Max {
  float state = -kInfinity;

  static TITAN_DEVICE float identity() { return -kInfinity; }
  static TITAN_DEVICE float combine(float a, float b) { return max(a, b); }
  TITAN_DEVICE void add(float x) { state = max(state, x); }
  TITAN_DEVICE float result() const { return state; }
};

template <typename Reducer>
TITAN_DEVICE Floats combine(Floats a, Floats b) {
  TITAN_EACH(Reducer::combine(a.at[i], b.at[i]));
}

template <typename Reducer, int kCount = kVector>
TITAN_DEVICE float fold(Floats x) {
  if constexpr (kCount == 1) {
    return x.at[0];
  } else {
    TITAN_FOR(i, kCount / 2) x.at[i] = Reducer::combine(x.at[i], x.at[i + kCount / 2]);
    return fold<Reducer, kCount / 2>(x);
  }
}

// A thread's sum of exp(x - shift), kept against the largest x so far. That starts finite, so that a term of
// -infinity adds zero.
struct ExponentialSum {
  float largest = -3e38F;
  double sum = 0;

  TITAN_DEVICE void add(Floats x) {
    const float top = max(largest, fold<Max>(x));
    sum = sum * exp(largest - top) + fold<Sum>(exp(x - top));
    largest = top;
  }
  TITAN_DEVICE Sum shifted_by(float shift) const { return {sum == 0 ? 0 : sum * exp(largest - shift)}; }
};

// Over each group of kLanes adjacent threads, all of which get the result. The whole block takes part.
template <int kLanes, typename Reducer>
TITAN_DEVICE float across_lanes(Reducer reducer) {
  float x = reducer.result();
  TITAN_UNROLL
  for (int distance = (kLanes < 32 ? kLanes : 32) / 2; distance > 0; distance /= 2) {
    x = Reducer::combine(x, __shfl_xor_sync(0xffffffff, x, distance));
  }
  if constexpr (kLanes > 32) {
    __shared__ float of_warp[kThreads / 32];
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = x;
    __syncthreads();
    const float* group = of_warp + threadIdx.x / kLanes * (kLanes / 32);
    x = group[0];
    TITAN_FOR(i, kLanes / 32 - 1) x = Reducer::combine(x, group[i + 1]);
    __syncthreads();
  }
  return x;
}

// Folds `x` into partial results that only this thread touches.
template <typename Reducer>
TITAN_DEVICE void reduce_into(void* partials, Index index, bool first, Floats x) {
  Pack<f32> pack = Pack<f32>::encode(Reducer::identity());
  if (!first) pack.read<true>(partials, index);
  Pack<f32>::encode(combine<Reducer>(pack.decode(), x)).template write<true>(partials, index);
}

// Reduces kWidth columns of a kRows x kCols matrix of partial results, by the whole block.
template <typename Reducer, bool kAccumulate, Index kRows, Index kCols, int kWidth>
TITAN_DEVICE void finish(const void* partials, Index block, void* out) {
  constexpr int kSlices = kThreads / kWidth;
  constexpr int kBatch = 8;  // loads in flight
  const Index col = block * kWidth + threadIdx.x % kWidth;
  Reducer reducer;
  TITAN_NO_UNROLL
  for (Index first = threadIdx.x / kWidth; first < kRows && col < kCols; first += kBatch * kSlices) {
    float batch[kBatch];
    TITAN_FOR(i, kBatch) {
      const Index row = first + i * kSlices;
      batch[i] = row < kRows ? load_one<f32>(partials, row * kCols + col) : Reducer::identity();
    }
    TITAN_FOR(i, kBatch) reducer.add(batch[i]);
  }
  float x;
  if constexpr (kWidth == 1) {
    x = across_lanes<kThreads>(reducer);
  } else {
    __shared__ float of_thread[kThreads];
    of_thread[threadIdx.x] = reducer.result();
    __syncthreads();
    Reducer slices;
    TITAN_FOR(i, kSlices) slices.add(of_thread[i * kWidth + threadIdx.x % kWidth]);
    x = slices.result();
  }
  if (threadIdx.x < kWidth && col < kCols) store_one<f32, kAccumulate>(out, col, x);
}
