#include "torchtitan_cpp/backends/cpu/rows/cpp_source.h"

#include <algorithm>
#include <string_view>

#include "torchtitan_cpp/backends/cpu/rows/row_driver.h"
#include "torchtitan_cpp/compile/source_writer.h"

namespace titan::cpu {
namespace {

constexpr std::string_view kTileText =
#include "embedded/tile.h.txt"
    ;

constexpr std::string_view kVectorMathText =
#include "embedded/vector_math.inc.txt"
    ;

constexpr std::string_view kLanesText = R"(
#if defined(__AVX512F__) && defined(__AVX512VL__) && defined(__AVX512DQ__)
#define TITAN_LANES 16
#elif defined(__AVX2__)
#define TITAN_LANES 8
#else
#define TITAN_LANES 4
#endif
)";

std::string value_name(int index) { return fmt::format("v{}", index); }

std::string slot_at(Index slot) {
  return fmt::format("slots[{} * kSlotFloats + band_row]", slot / kSlotFloats);
}

class PassWriter {
 public:
  PassWriter(const RowProgram& program, const RowPass& pass, SourceWriter& out)
      : program_(program), pass_(pass), out_(out) {
    for (const int index : pass.reductions) {
      const Instruction& instruction = program.instructions[index];
      sums_.push_back({fmt::format("reduce{}", index), reducer_of(reduction_of(instruction.opcode)),
                       instruction.operands[0], instruction_slot(index)});
    }
    for (const int index : pass.outputs) {
      const RowOutput& output = program.outputs[index];
      if (!output.reduction || output.extent.cols) continue;
      sums_.push_back({fmt::format("total{}", index), reducer_of(*output.reduction), output.value,
                       output_slot(program, index)});
    }
  }

  void write(const std::string& symbol) {
    out_.open("extern \"C\" void {}(const Tile& tile)", symbol);
    write_locals();
    out_.open("for (Index row = tile.row, band_row = tile.band_row; row < end_row; ++row, ++band_row)");
    for (const int index : pass_.uniforms) {
      const Instruction& instruction = program_.instructions[index];
      const bool constant = instruction.opcode == Opcode::kConstant;
      out_.line("const Floats v{} = splat({});", index,
                constant ? literal_of(instruction.constant) : slot_at(instruction_slot(index)));
    }
    for (const RunningSum& sum : sums_) out_.line("{0} {1} = {0}::start();", sum.reducer, sum.name);
    write_step();
    out_.line("Index col = first_col;");
    out_.line("for (; col + kLanes <= end_col; col += kLanes) step(col, kLanes);");
    if (program_.cols % kMaxLanes != 0)
      out_.line("if (col < end_col) step(col, {} % kLanes);", program_.cols);
    for (const RunningSum& sum : sums_)
      out_.line("{} = {}::result({});", slot_at(sum.slot), sum.reducer, sum.name);
    out_.close();
    out_.close();
  }

 private:
  // A reduction along the row.
  struct RunningSum {
    std::string name;
    std::string_view reducer;
    int value;
    Index slot;
  };

  // Locals, since for all that the compiler knows a store might change the tile.
  void write_locals() {
    for (const int index : pass_.body) {
      const Instruction& instruction = program_.instructions[index];
      if (instruction.opcode == Opcode::kLoad)
        out_.line("const void* in{0} = tile.args[{0}];", instruction.input);
    }
    for (const int index : pass_.outputs) {
      if (kind_of(program_.outputs[index]) == OutputKind::kTotal) continue;
      out_.line("void* out{} = tile.args[{}];", index, program_.inputs.size() + index);
    }
    out_.line("float* slots = tile.slots;");
    if (program_.cols <= kSegmentCols) {
      out_.line("const Index end_row = tile.row + tile.rows, first_col = 0, end_col = {};", program_.cols);
    } else {
      out_.line("const Index end_row = tile.row + 1, first_col = tile.col, end_col = tile.col + tile.cols;");
    }
  }

  void write_step() {
    out_.open("const auto step = [&](Index col, Index count) __attribute__((always_inline))");
    for (const int index : pass_.body) {
      const Instruction& instruction = program_.instructions[index];
      const bool load = instruction.opcode == Opcode::kLoad;
      out_.line("const Floats v{} = {};", index,
                load ? load_of(instruction) : expression_of(instruction, value_name));
    }
    for (const RunningSum& sum : sums_)
      out_.line("{0} = {1}::add({0}, v{2}, count);", sum.name, sum.reducer, sum.value);
    for (const int index : pass_.outputs) write_output(index);
    out_.close(";");
  }

  std::string load_of(const Instruction& load) const {
    const int index = load.input;
    const Matrix& input = program_.inputs[index];
    const std::string start = row_start(input, program_.rows, load.stretch);
    if (input.cols < program_.cols) {
      return fmt::format("load_repeating<{}>(in{}, {}, {}, col)", name_of(input.dtype), index, start,
                         input.cols);
    }
    return fmt::format("load<{}>(in{}, {} + col, count)", name_of(input.dtype), index, start);
  }

  void write_output(int index) {
    const RowOutput& output = program_.outputs[index];
    const std::string_view type = name_of(output.dtype);
    if (output.reduction) {
      if (!output.extent.cols) return;
      out_.line("reduce_into<{}>(out{}, col, v{});", reducer_of(*output.reduction), index, output.value);
    } else if (output.transposed) {
      out_.line("store<{}>(out{}, band_row * kStagingPitch + col - first_col, v{});", type, index,
                output.value);
    } else {
      const std::string at = output.extent.rows ? fmt::format("row * {} + col", program_.cols) : "col";
      const std::string old =
          output.accumulate ? fmt::format("load<f32>(out{}, {}, count) + ", index, at) : "";
      out_.line("{}store<{}>(out{}, {}, {}v{}, count);", output.extent.rows ? "" : "if (row == 0) ", type,
                index, at, old, output.value);
    }
  }

  const RowProgram& program_;
  const RowPass& pass_;
  SourceWriter& out_;
  std::vector<RunningSum> sums_;
};

}  // namespace

std::string cpp_prelude() {
  return fmt::format(
      "{}{}\nnamespace titan::cpu {{\n\n{}\n}}  // namespace titan::cpu\n\nusing namespace titan::cpu;\n",
      kTileText, kLanesText, kVectorMathText);
}

std::string cpp_passes(const RowPlan& plan, const std::string& name) {
  SourceWriter out;
  out.line("");
  out.listing(plan.program);
  for (size_t pass = 0; pass < plan.passes.size(); ++pass) {
    PassWriter(plan.program, plan.passes[pass], out).write(pass_symbol(name, pass));
  }
  return out.text();
}

std::string pass_symbol(const std::string& name, size_t pass) { return fmt::format("{}_pass{}", name, pass); }

}  // namespace titan::cpu
