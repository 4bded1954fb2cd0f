#include "torchtitan_cpp/compile/source_writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "torchtitan_cpp/base/error.h"

namespace titan {

void SourceWriter::close(std::string_view then) {
  --depth_;
  line("}}{}", then);
}

void SourceWriter::listing(const RowProgram& program) {
  const std::string text = describe(program);
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find("; ", start), text.size());
    line("// {}{}", start == 0 ? "" : "  ", text.substr(start, end - start));
    start = end + 2;
  }
}

void SourceWriter::append(std::string_view line) {
  if (!line.empty()) text_.append(2 * depth_, ' ');
  text_.append(line).push_back('\n');
}

std::string row_start(const Matrix& input, int64_t grid_rows, int64_t stretch) {
  if (input.rows == 1) return "0";
  const std::string row = stretch > 1 ? fmt::format("row / {}", stretch) : "row";
  if (input.rows * stretch == grid_rows) return fmt::format("{} * {}", row, input.cols);
  return fmt::format("{} % {} * {}", row, input.rows, input.cols);
}

std::string literal_of(float value) {
  if (std::isnan(value)) return "kNan";
  if (std::isinf(value)) return value > 0 ? "kInfinity" : "-kInfinity";
  const std::string digits = fmt::format("{}", value);  // the shortest that read back exactly
  return digits + (digits.find_first_of(".e") == std::string::npos ? ".0F" : "F");
}

std::string_view reducer_of(Reduction reduction) { return reduction == Reduction::kSum ? "Sum" : "Max"; }

std::string expression_of(const Instruction& instruction, const std::function<std::string(int)>& name) {
  const auto operand = [&](int k) { return name(instruction.operands.at(k)); };
  const auto infix = [&](char sign) { return fmt::format("{} {} {}", operand(0), sign, operand(1)); };
  const auto call = [&](std::string_view function) {
    std::string text = fmt::format("{}({}", function, operand(0));
    for (int k = 1; k < operand_count(instruction.opcode); ++k) text += ", " + operand(k);
    return text + ")";
  };
  // clang-format off
  switch (instruction.opcode) {
    case Opcode::kNegate:          return fmt::format("-{}", operand(0));
    case Opcode::kAbs:             return call("abs");
    case Opcode::kExp:             return call("exp");
    case Opcode::kLog:             return call("log");
    case Opcode::kSqrt:            return call("sqrt");
    case Opcode::kFloorPowerOfTwo: return call("floor_power_of_two");
    case Opcode::kRound:           return call(fmt::format("{}::round", name_of(instruction.dtype)));
    case Opcode::kSwapPairs:       return call("swap_pairs");
    case Opcode::kAdd:             return infix('+');
    case Opcode::kSubtract:        return infix('-');
    case Opcode::kMultiply:        return infix('*');
    case Opcode::kDivide:          return infix('/');
    case Opcode::kMax:             return call("max");
    case Opcode::kMin:             return call("min");
    case Opcode::kLess:            return call("less");
    case Opcode::kEqual:           return call("equal");
    case Opcode::kHash:            return call("hash");
    case Opcode::kRoundStochastically: return call("round_stochastically");
    case Opcode::kSelect:          return call("select");
    case Opcode::kLoad:
    case Opcode::kConstant:
    case Opcode::kRowSum:
    case Opcode::kRowMax:          break;
  }
  // clang-format on
  fail("an instruction that is not elementwise has no expression");
}

}  // namespace titan
