// Highway compiles this file once for each instruction set, and chooses among them at run time.
#include "torchtitan_cpp/backends/cpu/rows/strip_ops.h"

#include "torchtitan_cpp/backends/cpu/simd_targets.h"
#include "torchtitan_cpp/base/error.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "torchtitan_cpp/backends/cpu/rows/strip_ops.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#undef TITAN_LANES
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
#define TITAN_LANES 16
#elif HWY_ARCH_X86 && HWY_TARGET == HWY_AVX2
#define TITAN_LANES 8
#else
#define TITAN_LANES 4
#endif

HWY_BEFORE_NAMESPACE();
namespace titan::cpu::HWY_NAMESPACE {
namespace {

#include "torchtitan_cpp/backends/cpu/rows/vector_math.inc"

template <Opcode kOpcode>
HWY_INLINE Floats evaluate(Floats a, Floats b, Floats c) {
  // clang-format off
  switch (kOpcode) {
    case Opcode::kNegate:          return -a;
    case Opcode::kAbs:             return abs(a);
    case Opcode::kExp:             return exp(a);
    case Opcode::kLog:             return log(a);
    case Opcode::kSqrt:            return sqrt(a);
    case Opcode::kFloorPowerOfTwo: return floor_power_of_two(a);
    case Opcode::kSwapPairs:       return swap_pairs(a);
    case Opcode::kAdd:             return a + b;
    case Opcode::kSubtract:        return a - b;
    case Opcode::kMultiply:        return a * b;
    case Opcode::kDivide:          return a / b;
    case Opcode::kMax:             return max(a, b);
    case Opcode::kMin:             return min(a, b);
    case Opcode::kLess:            return less(a, b);
    case Opcode::kEqual:           return equal(a, b);
    case Opcode::kHash:            return hash(a, b);
    case Opcode::kRoundStochastically: return round_stochastically(a, b);
    default:                       return select(a, b, c);
  }
  // clang-format on
}

// A row of an operand. A uniform one is a single vector that is read again and again, so loops do not branch.
class Reader {
 public:
  HWY_INLINE Reader(Operand operand, Index row, Index pitch, Floats& spare)
      : at_(operand.data + row * pitch), step_(operand.uniform ? 0 : kLanes) {
    if (!operand.uniform) return;
    spare = splat(operand.data[row]);
    at_ = reinterpret_cast<const float*>(&spare);
  }

  HWY_INLINE Floats next() {
    const Floats x = load<f32>(at_, 0);
    at_ += step_;
    return x;
  }

 private:
  const float* at_;
  Index step_;
};

template <Opcode kOpcode>
void map(StripShape shape, const std::array<Operand, 3>& operands, float* out) {
  const auto [a, b, c] = operands;
  if (!a.uniform && !b.uniform && !c.uniform) shape = {1, shape.rows * shape.pitch()};
  const Index pitch = shape.pitch();
  Floats spares[3];
  for (Index row = 0; row < shape.rows; ++row, out += pitch) {
    Reader first(a, row, pitch, spares[0]);
    Reader second(kOpcode >= Opcode::kAdd ? b : a, row, pitch, spares[1]);
    Reader third(kOpcode == Opcode::kSelect ? c : a, row, pitch, spares[2]);
#pragma GCC unroll 4
    for (Index i = 0; i < pitch; i += kLanes) {
      store<f32>(out, i, evaluate<kOpcode>(first.next(), second.next(), third.next()));
    }
  }
}

void fill(float* out, Index count, float value) {
  for (Index i = 0; i < count; i += kLanes) store<f32>(out, i, splat(value));
}

template <typename Type>
struct Rounding {
  static void run(const float* in, Index count, float* out) {
    for (Index i = 0; i < count; i += kLanes) store<f32>(out, i, Type::round(load<f32>(in, i)));
  }
};

template <typename Type>
struct Loading {
  static void run(Window from, StripShape shape, float* out) {
    const Index period = from.matrix.cols;
    const Index first = from.col % period;
    Index source_row = from.row / from.stretch % from.matrix.rows;
    Index uses = from.row % from.stretch;
    for (Index row = 0; row < shape.rows; ++row, out += shape.pitch()) {
      const Index start = source_row * period;
      if (first + shape.cols <= period) {
        load_run(from.data, start + first, shape.cols, out);
      } else {
        load_periods(from.data, start, period, first, shape.cols, out);
      }
      if (++uses < from.stretch) continue;
      uses = 0;
      if (++source_row == from.matrix.rows) source_row = 0;
    }
  }

  static HWY_INLINE void load_run(const void* data, Index index, Index count, float* out) {
    Index i = 0;
    for (; i + kLanes <= count; i += kLanes) store<f32>(out, i, load<Type>(data, index + i));
    if (i < count) store<f32>(out, i, load<Type>(data, index + i, count - i));
  }

  // Each run overwrites what the one before it wrote past its end.
  static void load_periods(const void* data, Index start, Index period, Index first, Index count,
                           float* out) {
    if (period == 1) return fill(out, count, load<Type>(data, start, 1)[0]);
    for (Index done = 0; done < count; first = 0) {
      const Index length = HWY_MIN(period - first, count - done);
      load_run(data, start + first, length, out + done);
      done += length;
    }
  }
};

template <typename Type>
struct Storing {
  static void run(const float* strip, StripShape shape, Window to, bool accumulate) {
    for (Index row = 0; row < shape.rows; ++row, strip += shape.pitch()) {
      const Index start = (to.row + row) * to.matrix.cols + to.col;
      Index i = 0;
      for (; i + kLanes <= shape.cols; i += kLanes) put(strip + i, to.data, start + i, kLanes, accumulate);
      if (i < shape.cols) put(strip + i, to.data, start + i, shape.cols - i, accumulate);
    }
  }

  static HWY_INLINE void put(const float* from, void* data, Index index, Index count, bool accumulate) {
    const Floats x = load<f32>(from, 0);
    store<Type>(data, index, accumulate ? load<Type>(data, index, count) + x : x, count);
  }
};

template <template <typename> typename Loop, typename... Args>
void run_for(DType dtype, Args... args) {
  // clang-format off
  switch (dtype) {
    case DType::kFloat32:    return Loop<f32>::run(args...);
    case DType::kBFloat16:   return Loop<bf16>::run(args...);
    case DType::kFloat8E4M3: return Loop<e4m3>::run(args...);
    case DType::kFloat8E5M2: return Loop<e5m2>::run(args...);
    case DType::kInt32:      return Loop<i32>::run(args...);
  }
  // clang-format on
}

void compute(const Instruction& instruction, StripShape shape, const std::array<Operand, 3>& in, float* out) {
  const Index floats = shape.rows * shape.pitch();
  // clang-format off
  switch (instruction.opcode) {
    case Opcode::kConstant:        return fill(out, floats, instruction.constant);
    case Opcode::kRound:           return run_for<Rounding>(instruction.dtype, in[0].data, floats, out);
    case Opcode::kNegate:          return map<Opcode::kNegate>(shape, in, out);
    case Opcode::kAbs:             return map<Opcode::kAbs>(shape, in, out);
    case Opcode::kExp:             return map<Opcode::kExp>(shape, in, out);
    case Opcode::kLog:             return map<Opcode::kLog>(shape, in, out);
    case Opcode::kSqrt:            return map<Opcode::kSqrt>(shape, in, out);
    case Opcode::kFloorPowerOfTwo: return map<Opcode::kFloorPowerOfTwo>(shape, in, out);
    case Opcode::kSwapPairs:       return map<Opcode::kSwapPairs>(shape, in, out);
    case Opcode::kAdd:             return map<Opcode::kAdd>(shape, in, out);
    case Opcode::kSubtract:        return map<Opcode::kSubtract>(shape, in, out);
    case Opcode::kMultiply:        return map<Opcode::kMultiply>(shape, in, out);
    case Opcode::kDivide:          return map<Opcode::kDivide>(shape, in, out);
    case Opcode::kMax:             return map<Opcode::kMax>(shape, in, out);
    case Opcode::kMin:             return map<Opcode::kMin>(shape, in, out);
    case Opcode::kLess:            return map<Opcode::kLess>(shape, in, out);
    case Opcode::kEqual:           return map<Opcode::kEqual>(shape, in, out);
    case Opcode::kHash:            return map<Opcode::kHash>(shape, in, out);
    case Opcode::kRoundStochastically: return map<Opcode::kRoundStochastically>(shape, in, out);
    case Opcode::kSelect:          return map<Opcode::kSelect>(shape, in, out);
    case Opcode::kLoad:
    case Opcode::kRowSum:
    case Opcode::kRowMax:          fail("a load or a row reduction is not computed elementwise");
  }
  // clang-format on
}

void load_strip(const Window& from, StripShape shape, float* out) {
  run_for<Loading>(from.matrix.dtype, from, shape, out);
}

void store_strip(const float* strip, StripShape shape, const Window& to, bool accumulate) {
  run_for<Storing>(to.matrix.dtype, strip, shape, to, accumulate);
}

template <typename Reducer>
void reduce_rows_with(const float* strip, StripShape shape, float* results) {
  for (Index row = 0; row < shape.rows; ++row, strip += shape.pitch()) {
    Reducer state = Reducer::start();
    Index i = 0;
    for (; i + kLanes <= shape.cols; i += kLanes) state = Reducer::add(state, load<f32>(strip, i));
    if (i < shape.cols) state = Reducer::add(state, load<f32>(strip, i), shape.cols - i);
    results[row] = Reducer::result(state);
  }
}

void reduce_each_row(Reduction reduction, const float* strip, StripShape shape, float* results) {
  (reduction == Reduction::kSum ? reduce_rows_with<Sum> : reduce_rows_with<Max>)(strip, shape, results);
}

template <typename Reducer>
void reduce_columns_with(const float* strip, StripShape shape, float* partials) {
  for (Index row = 0; row < shape.rows; ++row, strip += shape.pitch()) {
    for (Index i = 0; i < shape.cols; i += kLanes) reduce_into<Reducer>(partials, i, load<f32>(strip, i));
  }
}

void reduce_each_column(Reduction reduction, const float* strip, StripShape shape, float* partials) {
  (reduction == Reduction::kSum ? reduce_columns_with<Sum> : reduce_columns_with<Max>)(strip, shape,
                                                                                       partials);
}

const StripOps* target_ops() {
  static constexpr StripOps kOps = {compute, load_strip, store_strip, reduce_each_row, reduce_each_column};
  return &kOps;
}

}  // namespace
}  // namespace titan::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace titan::cpu {

HWY_EXPORT(target_ops);

const StripOps& strip_ops() { return *HWY_DYNAMIC_DISPATCH(target_ops)(); }

}  // namespace titan::cpu
#endif
