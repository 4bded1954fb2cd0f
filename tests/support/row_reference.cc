#include "tests/support/row_reference.h"

#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "torchtitan_cpp/base/error.h"

namespace titan::testing {
namespace {

// One instruction's values, with a single row or column along an axis where they do not vary.
struct Values {
  Values(const RowProgram& program, Extent extent)
      : rows(extent.rows ? program.rows : 1), cols(extent.cols ? program.cols : 1), data(rows * cols) {}

  float at(int64_t row, int64_t col) const {
    return data[(rows > 1 ? row : 0) * cols + (cols > 1 ? col : 0)];
  }

  int64_t rows;
  int64_t cols;
  std::vector<float> data;
};

float largest(float a, float b) { return std::isnan(a) || a > b ? a : b; }

float hashed(float a, float b) {
  uint32_t x = (std::bit_cast<uint32_t>(a) * 0x9e3779b1U) ^ std::bit_cast<uint32_t>(b);
  x = (x ^ (x >> 16)) * 0x85ebca6bU;
  x = (x ^ (x >> 13)) * 0xc2b2ae35U;
  return 1 + std::ldexp(static_cast<float>(x >> 9), -23);
}

float rounded_by_chance(float value, float noise) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const bool carries = bits % 65536 + std::bit_cast<uint32_t>(noise) % 65536 >= 65536;
  return std::isnan(value) ? value : std::bit_cast<float>((bits / 65536 + (carries ? 1 : 0)) * 65536);
}

float reduce(Reduction reduction, const Values& values, int64_t first, int64_t count, int64_t stride) {
  double sum = 0;
  float max = -std::numeric_limits<float>::infinity();
  for (int64_t i = 0; i < count; ++i) {
    sum += values.data[first + i * stride];
    max = largest(max, values.data[first + i * stride]);
  }
  return reduction == Reduction::kSum ? static_cast<float>(sum) : max;
}

float element(const Instruction& instruction, const std::vector<Values>& earlier,
              const std::vector<HostMatrix>& inputs, int64_t row, int64_t col) {
  const auto operand = [&](int k) -> const Values& { return earlier[instruction.operands.at(k)]; };
  std::array<float, 3> operands{};
  for (int k = 0; k < operand_count(instruction.opcode); ++k) operands.at(k) = operand(k).at(row, col);
  const auto [a, b, c] = operands;
  const auto loaded = [&](const HostMatrix& in) {
    return in.get(row / instruction.stretch % in.shape.rows, col % in.shape.cols);
  };
  const auto along_row = [&](Reduction how) {
    return reduce(how, operand(0), row * operand(0).cols, operand(0).cols, 1);
  };
  // clang-format off
  switch (instruction.opcode) {
    case Opcode::kLoad:            return loaded(inputs[instruction.input]);
    case Opcode::kConstant:        return instruction.constant;
    case Opcode::kNegate:          return -a;
    case Opcode::kAbs:             return std::abs(a);
    case Opcode::kExp:             return static_cast<float>(std::exp(double{a}));
    case Opcode::kLog:             return static_cast<float>(std::log(double{a}));
    case Opcode::kSqrt:            return std::sqrt(a);
    case Opcode::kFloorPowerOfTwo: return std::bit_cast<float>(std::bit_cast<uint32_t>(a) >> 23 << 23);
    case Opcode::kRound:           return round_to(instruction.dtype, a);
    case Opcode::kSwapPairs:       return operand(0).at(row, col ^ 1);
    case Opcode::kRowSum:          return along_row(Reduction::kSum);
    case Opcode::kRowMax:          return along_row(Reduction::kMax);
    case Opcode::kAdd:             return a + b;
    case Opcode::kSubtract:        return a - b;
    case Opcode::kMultiply:        return a * b;
    case Opcode::kDivide:          return a / b;
    case Opcode::kMax:             return largest(a, b);
    case Opcode::kMin:             return -largest(-a, -b);
    case Opcode::kLess:            return a < b ? 1 : 0;
    case Opcode::kEqual:           return a == b ? 1 : 0;
    case Opcode::kHash:            return hashed(a, b);
    case Opcode::kRoundStochastically: return rounded_by_chance(a, b);
    case Opcode::kSelect:          return a != 0 ? b : c;
  }
  // clang-format on
  fail("unknown opcode");
}

float output_element(const RowOutput& output, const Values& values, int64_t index) {
  if (output.transposed) return values.at(index % values.rows, index / values.rows);
  if (!output.reduction) return values.data[index];
  if (output.extent.cols) return reduce(*output.reduction, values, index, values.rows, values.cols);
  return reduce(*output.reduction, values, 0, values.rows * values.cols, 1);
}

}  // namespace

std::vector<HostMatrix> row_reference(const RowProgram& program, const KernelArguments& arguments) {
  std::vector<Values> all;
  for (const Instruction& instruction : program.instructions) {
    Values values(program, instruction.extent);
    for (int64_t row = 0; row < values.rows; ++row) {
      for (int64_t col = 0; col < values.cols; ++col) {
        values.data[row * values.cols + col] = element(instruction, all, arguments.inputs, row, col);
      }
    }
    all.push_back(std::move(values));
  }
  std::vector<HostMatrix> results = arguments.outputs;
  for (size_t k = 0; k < results.size(); ++k) {
    const RowOutput& output = program.outputs[k];
    for (int64_t i = 0; i < results[k].shape.elements(); ++i) {
      const float value = output_element(output, all[output.value], i);
      results[k].set(i, output.accumulate ? results[k].get(i) + value : value);
    }
  }
  return results;
}

}  // namespace titan::testing
