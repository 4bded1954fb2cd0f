#include "tests/support/row_programs.h"

#include <algorithm>
#include <array>
#include <limits>
#include <random>

#include "torchtitan_cpp/graph/row_builder.h"

namespace titan::testing {
namespace {

using enum DType;
using enum Reduction;
using Limits = std::numeric_limits<float>;

constexpr std::array kTypes = {kFloat32, kFloat32, kBFloat16, kBFloat16, kFloat8E4M3, kFloat8E5M2, kInt32};

class Dice {
 public:
  explicit Dice(uint32_t seed) : engine_(seed) {}

  int64_t below(int64_t limit) { return static_cast<int64_t>(engine_() % limit); }
  bool one_in(int64_t count) { return below(count) == 0; }

  template <typename Choices>
  auto pick(const Choices& choices) {
    return choices[below(std::ssize(choices))];
  }

  int64_t divisor_of(int64_t size) {
    int64_t divisor = 1 + below(size);
    while (size % divisor != 0) --divisor;
    return divisor;
  }

 private:
  std::mt19937_64 engine_;
};

// The sizes straddle vectors, segments, bands and tiles of both backends.
std::vector<Matrix> random_inputs(Dice& dice) {
  constexpr std::array<int64_t, 12> kRows = {1, 1, 2, 3, 6, 16, 17, 36, 80, 130, 1030, 4400};
  constexpr std::array<int64_t, 18> kCols = {1,  1,   2,   3,   6,    12,   16,   17,   24,
                                             40, 128, 129, 600, 1024, 1030, 2561, 4104, 20000};
  constexpr int64_t kMaxElements = 70000;
  Matrix grid;
  do {
    grid = {dice.pick(kRows), dice.pick(kCols), dice.pick(kTypes)};
  } while (grid.elements() > kMaxElements);
  const auto part_of = [&](int64_t size) {
    return dice.pick(std::array{size, size, int64_t{1}, dice.divisor_of(size)});
  };
  std::vector<Matrix> inputs = {grid};
  for (int64_t more = dice.below(5); more > 0; --more) {
    inputs.push_back({part_of(grid.rows), part_of(grid.cols), dice.pick(kTypes)});
  }
  return inputs;
}

class RandomProgram {
 public:
  RandomProgram(uint32_t seed, Arithmetic arithmetic)
      : dice_(seed), exact_(arithmetic == Arithmetic::kExact), inputs_(random_inputs(dice_)), b_(inputs_) {
    for (int i = 0; i < std::ssize(inputs_); ++i) {
      const int64_t stretch = dice_.one_in(2) ? dice_.divisor_of(b_.rows() / inputs_[i].rows) : 1;
      values_.push_back({b_.input(i, stretch), {inputs_[i].rows > 1, inputs_[i].cols > 1}});
    }
  }

  RowProgram build() {
    for (int64_t count = 2 + dice_.below(14); count > 0; --count) values_.push_back(next_value());
    add_output(values_.back());
    for (int64_t more = dice_.below(5); more > 0; --more) add_output(dice_.pick(values_));
    RowProgram program = b_.finish();
    for (RowOutput& output : program.outputs) output.accumulate = output.dtype == kFloat32 && dice_.one_in(4);
    return program;
  }

 private:
  struct Value {
    Expr expr;
    Extent extent;
  };

  static Extent either(Extent a, Extent b) { return {a.rows || b.rows, a.cols || b.cols}; }

  // No backend is held to a sign for the larger of two zeros, or for a NaN, or to converting NaN to int32.
  static Expr unsigned_zero(Expr x) { return x + 0; }
  static Expr fit_for(DType dtype, Expr x) { return dtype == kInt32 ? select(less(abs(x), 1e9F), x, 0) : x; }

  Expr summand(Expr x) const { return exact_ ? min(max(x * 4, -8), 8) + 0x1.8p23F - 0x1.8p23F : x; }

  Value next_value() {
    const Value a = dice_.one_in(2) ? values_.back() : dice_.pick(values_);
    if (reduces_rows_ && dice_.one_in(4)) {
      return {dice_.one_in(2) ? row_sum(summand(a.expr)) : row_max(unsigned_zero(a.expr)),
              {a.extent.rows, false}};
    }
    if (dice_.one_in(3)) return {unary(a), a.extent};
    constexpr std::array kConstants = {0.0F, -0.0F, 1.0F, -0.3F, 1e-5F, 448.0F, -Limits::infinity()};
    const Value b = dice_.one_in(6) ? Value{b_.constant(dice_.pick(kConstants)), {}} : dice_.pick(values_);
    if (dice_.one_in(6)) {
      const Value c = dice_.pick(values_);
      const Expr test = dice_.one_in(2) ? less(a.expr, b.expr) : equal(a.expr, b.expr);
      return {select(test, c.expr, a.expr), either(either(a.extent, b.extent), c.extent)};
    }
    using enum Opcode;
    const Opcode opcode =
        dice_.pick(std::array{kAdd, kAdd, kSubtract, kMultiply, kMultiply, kDivide, kMax, kMin});
    const Expr result = RowBuilder::apply(opcode, {a.expr, b.expr});
    return {opcode >= kMax ? unsigned_zero(result) : result, either(a.extent, b.extent)};
  }

  Expr unary(const Value& a) {
    const DType dtype = dice_.pick(kTypes);
    switch (dice_.below(exact_ ? 6 : 8)) {
      case 0:
        return sqrt(abs(a.expr));
      case 1:
        return floor_power_of_two(abs(a.expr));
      case 2:
      case 3:
        return a.extent.cols && b_.cols() % 2 == 0 ? swap_pairs(a.expr) : -a.expr;
      case 6:
        return exp(a.expr);
      case 7:
        return log(abs(a.expr));
      default:
        return round_to(dtype, fit_for(dtype, a.expr));
    }
  }

  void add_output(const Value& value) {
    if (dice_.one_in(2)) {
      const Reduction reduction = dice_.one_in(2) ? kSum : kMax;
      const Expr term = reduction == kSum ? summand(value.expr) : unsigned_zero(value.expr);
      // Without rows, a total is a row reduction.
      if (dice_.one_in(2) && (reduces_rows_ || value.extent.rows)) {
        b_.reduce_all(term, reduction);
      } else {
        b_.reduce_rows(term, reduction);
      }
      return;
    }
    const DType dtype = dice_.pick(kTypes);
    if (!reduces_rows_ && value.extent == Extent{true, true} && !dice_.one_in(3)) {
      b_.store_transposed(fit_for(dtype, value.expr), dtype);
    } else {
      b_.store(fit_for(dtype, value.expr), dtype);
    }
  }

  Dice dice_;
  bool exact_;
  std::vector<Matrix> inputs_;
  RowBuilder b_;
  bool reduces_rows_ = dice_.one_in(2);
  std::vector<Value> values_;
};

Expr row_mean(const RowBuilder& b, Expr x) { return row_sum(x) / static_cast<float>(b.cols()); }

RowProgram rms_norm(const Matrix& x) {
  RowBuilder b({x, x, {1, x.cols, x.dtype}});
  const Expr sum = round_to(x.dtype, b.input(0) + b.input(1));
  const Expr factor = 1 / sqrt(row_mean(b, sum * sum) + 1e-5F);
  const Expr y = round_to(x.dtype, round_to(x.dtype, sum * factor) * b.input(2));
  b.store(sum, x.dtype);
  b.store(y, x.dtype);
  b.reduce_all(abs(y), kMax);
  return b.finish();
}

RowProgram layer_norm_backward(const Matrix& x) {
  RowBuilder b({x, x, x, {1, x.cols, x.dtype}});
  const Expr centred = b.input(0) - row_mean(b, b.input(0));
  const Expr factor = 1 / sqrt(row_mean(b, centred * centred) + 1e-5F);
  const Expr normal = centred * factor;
  const Expr d_normal = b.input(1) * b.input(3);
  const Expr d_x = (d_normal - row_mean(b, d_normal) - normal * row_mean(b, d_normal * normal)) * factor;
  const Expr d_sum = round_to(x.dtype, round_to(x.dtype, d_x) + b.input(2));
  b.store(d_sum, x.dtype);
  b.reduce_rows(b.input(1) * normal, kSum);
  b.reduce_all(abs(d_sum), kMax);
  return b.finish();
}

RowProgram rope(const Matrix& x, int64_t head_dim) {
  RowBuilder b({x, {x.rows / 2, head_dim}, {x.rows / 2, head_dim}});
  b.store(b.input(0) * b.input(1) + swap_pairs(b.input(0)) * b.input(2), x.dtype);
  return b.finish();
}

RowProgram head_norm_and_rope(const Matrix& x, int64_t head_dim) {
  const int64_t heads = x.cols / head_dim;
  RowBuilder b({{x.rows * heads, head_dim, x.dtype},
                {1, head_dim, x.dtype},
                {x.rows / 2, head_dim},
                {x.rows / 2, head_dim}});
  const Expr normed = b.input(0) / sqrt(row_mean(b, b.input(0) * b.input(0)) + 1e-6F) * b.input(1);
  b.store(normed * b.input(2, heads) + swap_pairs(normed) * b.input(3, heads), x.dtype);
  return b.finish();
}

RowProgram swiglu_backward(const Matrix& x) {
  RowBuilder b({x, x, x});
  const Expr sigmoid = 1 / (1 + exp(-b.input(0)));
  const Expr d_gate = b.input(2) * b.input(1) * sigmoid * (1 + b.input(0) * (1 - sigmoid));
  for (const Expr gradient : {d_gate, b.input(2) * b.input(0) * sigmoid}) {
    b.store(gradient, x.dtype);
    b.reduce_all(abs(round_to(x.dtype, gradient)), kMax);
  }
  return b.finish();
}

RowProgram tensorwise_cast(const Matrix& x) {
  RowBuilder b({x, {1, 1}});
  const Expr scale = float8_max(kFloat8E4M3) / max(abs(b.input(1)), 1e-12F);
  b.store(b.input(0) * scale, kFloat8E4M3);
  b.store_transposed(b.input(0) * scale, kFloat8E4M3);
  b.store(1 / scale, kFloat32);
  b.reduce_all(abs(b.input(0)), kMax);
  return b.finish();
}

RowProgram rowwise_cast(const Matrix& x) {
  RowBuilder b({x});
  const Expr scale = floor_power_of_two(float8_max(kFloat8E5M2) / max(row_max(abs(b.input(0))), 1e-12F));
  b.store(b.input(0) * scale, kFloat8E5M2);
  b.store(1 / scale, kFloat32);
  b.reduce_rows(abs(b.input(0)), kMax);
  return b.finish();
}

RowProgram cross_entropy(const Matrix& logits) {
  RowBuilder b({logits, {logits.rows, 1, kInt32}, {1, logits.cols, kInt32}});
  const Expr shifted = b.input(0) - row_max(b.input(0));
  const Expr total = row_sum(exp(shifted));
  const Expr is_label = equal(b.input(1), b.input(2));
  b.reduce_all(log(total) - row_sum(select(is_label, shifted, 0)), kSum);
  b.store(exp(shifted) / total - is_label, logits.dtype);
  return b.finish();
}

RowProgram adam(const Matrix& w) {
  RowBuilder b({w, w, w, w, {1, 1}, {1, 1}});
  const Expr gradient = b.input(3) * b.input(4);
  const Expr mean = 0.9F * b.input(1) + 0.1F * gradient;
  const Expr variance = 0.95F * abs(b.input(2)) + 0.05F * gradient * gradient;
  for (const Expr state : {b.input(0) - b.input(5) * mean / (sqrt(variance) + 1e-8F), mean, variance}) {
    b.store(state, kFloat32);
  }
  return b.finish();
}

RowProgram sum_of_squares(const Matrix& x) {
  RowBuilder b({x});
  b.reduce_all(b.input(0) * b.input(0), kSum);
  return b.finish();
}

}  // namespace

RowProgram random_row_program(uint32_t seed, Arithmetic arithmetic) {
  return RandomProgram(seed, arithmetic).build();
}

KernelArguments random_row_arguments(const RowProgram& program, uint32_t seed) {
  constexpr std::array kSpecial = {0.0F,  -0.0F, Limits::infinity(), -Limits::infinity(), Limits::quiet_NaN(),
                                   1e-40F};
  KernelArguments arguments = random_arguments(program, seed);
  Dice dice(seed);
  for (int count = seed % 3 == 0 ? 4 : 0; count > 0; --count) {
    HostMatrix& input = arguments.inputs[dice.below(std::ssize(arguments.inputs))];
    const int64_t index = dice.below(input.shape.elements());
    if (input.shape.dtype != kInt32) input.set(index, dice.pick(kSpecial));
  }
  return arguments;
}

std::vector<OperationCase> training_row_programs(const TrainingSizes& sizes) {
  const Matrix x{sizes.tokens, sizes.dim, sizes.dtype};
  const Matrix hidden{sizes.tokens, sizes.ffn, sizes.dtype};
  return {{"rms_norm", rms_norm(x)},
          {"layer_norm_backward", layer_norm_backward(x)},
          {"rope", rope(x, sizes.head_dim)},
          {"head_norm_and_rope", head_norm_and_rope(x, sizes.head_dim)},
          {"swiglu_backward", swiglu_backward(hidden)},
          {"tensorwise_cast", tensorwise_cast(hidden)},
          {"rowwise_cast", rowwise_cast(hidden)},
          {"cross_entropy", cross_entropy({sizes.tokens, sizes.vocabulary, sizes.dtype})},
          {"adam", adam({sizes.dim, sizes.ffn})},
          {"sum_of_squares", sum_of_squares({sizes.dim, sizes.ffn})}};
}

}  // namespace titan::testing
