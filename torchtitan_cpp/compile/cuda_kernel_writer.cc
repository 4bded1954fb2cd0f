// Threads past the grid's edge load its last elements and discard what they compute, so that every thread
// reaches every barrier.
#include "torchtitan_cpp/compile/cuda_kernel_writer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <vector>

#include "torchtitan_cpp/base/numbers.h"

namespace titan {
namespace {

std::string parameters(const RowProgram& program, bool with_types) {
  std::string text;
  for (size_t i = 0; i < program.inputs.size(); ++i)
    text += fmt::format("{}in{}, ", with_types ? "const void* " : "", i);
  for (size_t i = 0; i < program.outputs.size(); ++i)
    text += fmt::format("{}out{}, ", with_types ? "void* " : "", i);
  return text + (with_types ? "char* workspace" : "workspace");
}

// The outputs of all passes.
std::vector<int> grid_outputs(const RowPlan& plan) {
  std::vector<int> outputs;
  for (const RowPass& pass : plan.passes)
    outputs.insert(outputs.end(), pass.outputs.begin(), pass.outputs.end());
  return outputs;
}

std::string_view reducer_of(const RowOutput& output) {
  return reducer_of(output.reduction.value_or(Reduction::kSum));
}

// Writes a kernel's work as a function, for arguments that are aligned to 16 bytes or for any others.
class BodyWriter {
 public:
  BodyWriter(const RowPlan& plan, const CudaLayout& layout, std::span<const CudaPartials> partials,
             bool aligned, SourceWriter& out)
      : plan_(plan),
        program_(plan.program),
        layout_(layout),
        partials_(partials),
        aligned_(aligned),
        out_(out) {}

  void write(const std::string& function) {
    out_.open("TITAN_DEVICE void {}({})", function, parameters(program_, true));
    write_start();
    out_.open("TITAN_NO_UNROLL for (int step = 0; step < {}; step += {})", layout_.steps,
              layout_.steps_in_flight);
    if (layout_.resident && !plan_.passes.empty()) {
      const std::set<int> loads = declare_packs(plan_.passes);
      open_rows();
      write_loads(loads);
      out_.close();
    }
    open_rows();
    write_uniforms(plan_.setup);
    for (const RowPass& pass : plan_.passes) write_pass(pass);
    for (const int index : plan_.uniform_outputs) write_uniform_output(index);
    out_.close();
    out_.close();
    write_end();
    out_.close();
  }

 private:
  std::string value(int index) const {
    const Instruction& instruction = program_.instructions[index];
    if (instruction.opcode != Opcode::kConstant) return fmt::format("v{}", index);
    const std::string literal = literal_of(instruction.constant);
    return literal.starts_with('-') ? fmt::format("({})", literal) : literal;
  }

  std::string expression(int index) const {
    return expression_of(program_.instructions[index], [this](int operand) { return value(operand); });
  }

  std::string partials_of(int output) const {
    return fmt::format("workspace + {}", partials_[output].offset);
  }

  std::string partial_index() const {
    return fmt::format("(band * {} + slice) * {} + col", layout_.slices(), program_.cols);
  }

  void write_start() {
    out_.line("[[maybe_unused]] const int lane = threadIdx.x % {0}, slice = threadIdx.x / {0};",
              layout_.lanes);
    out_.line("const Index band = blockIdx.x / {0}, segment = blockIdx.x % {0};", layout_.segments);
    out_.line("[[maybe_unused]] const Index first_row = band * {}, first_col = segment * {};",
              layout_.band_rows(), layout_.segment_cols());
    for (const int index : grid_outputs(plan_)) {
      const RowOutput& output = program_.outputs[index];
      if (kind_of(output) == OutputKind::kTotal) out_.line("{} total{};", reducer_of(output), index);
      if (kind_of(output) == OutputKind::kPerColumn && layout_.resident) {
        out_.line("Floats columns{}[{}];", index, layout_.chunks);
        out_.line("TITAN_FOR(k, {}) columns{}[k] = {}::identity();", layout_.chunks, index,
                  reducer_of(output));
      }
    }
  }

  void write_uniforms(const std::vector<int>& instructions) {
    for (const int index : instructions) {
      const Instruction& instruction = program_.instructions[index];
      if (instruction.opcode == Opcode::kLoad) {
        const Matrix& input = program_.inputs[instruction.input];
        out_.line("const float v{} = load_one<{}>(in{}, {});", index, name_of(input.dtype), instruction.input,
                  row_start(input, program_.rows, instruction.stretch));
      } else if (instruction.opcode == Opcode::kRowSum) {
        out_.line("const float v{0} = across_lanes<{1}>(reduce{0}.shifted_by({2}));", index, layout_.lanes,
                  value(exponential_sum(program_, index).shift));
      } else if (instruction.opcode != Opcode::kConstant) {
        out_.line("const float v{} = {};", index, expression(index));
      }
    }
  }

  // Opens a loop over the steps in flight, and defines `row` and `row_inside`.
  void open_rows() {
    out_.open("TITAN_FOR(s, {})", layout_.steps_in_flight);
    out_.line("const int band_row = (step + s) * {} + slice;", layout_.slices());
    if (program_.rows % layout_.band_rows() == 0) {
      out_.line("const bool row_inside = true;");
    } else {
      out_.line("const bool row_inside = first_row + band_row < {};", program_.rows);
    }
    out_.line("[[maybe_unused]] const unsigned long long row = row_inside ? first_row + band_row : {};",
              program_.rows - 1);
  }

  // Opens a loop over a batch of chunks, and defines `col` and `col_inside`.
  void open_chunks() {
    out_.open("TITAN_FOR(k, {})", layout_.batch);
    out_.line("const Index at = first_col + ({} * {} + lane) * kVector;",
              layout_.resident ? "k" : "(first + k)", layout_.lanes);
    if (program_.cols % layout_.segment_cols() == 0 && layout_.chunks % layout_.batch == 0) {
      out_.line("const bool col_inside = true;");
    } else {
      out_.line("const bool col_inside = at < {};", program_.cols);
    }
    out_.line("[[maybe_unused]] const Index col = col_inside ? at : {};", program_.cols - layout_.chunk_cols);
  }

  void write_pass(const RowPass& pass) {
    for (const int index : pass.reductions) {
      out_.line("{} reduce{};", reducer_of(reduction_of(program_.instructions[index].opcode)), index);
    }
    for (const int index : pass.exponential_sums) out_.line("ExponentialSum reduce{};", index);
    if (!layout_.resident) {
      out_.open("TITAN_NO_UNROLL for (Index first = 0; first < {}; first += {})", layout_.chunks,
                layout_.batch);
      write_loads(declare_packs(std::span(&pass, 1)));
    }
    open_chunks();
    for (const int index : pass.body) {
      const bool load = program_.instructions[index].opcode == Opcode::kLoad;
      out_.line("const Floats v{} = {};", index,
                load ? fmt::format("packs{}[s][k].decode()", index) : expression(index));
    }
    for (const int index : pass.reductions) {
      const Instruction& instruction = program_.instructions[index];
      out_.line("if (col_inside) reduce{}.add(fold<{}>(v{}));", index,
                reducer_of(reduction_of(instruction.opcode)), instruction.operands[0]);
    }
    for (const int index : pass.exponential_sums)
      out_.line("if (col_inside) reduce{}.add(v{});", index, exponential_sum(program_, index).terms);
    for (const int index : pass.outputs) write_output(index);
    out_.close();
    if (!layout_.resident) out_.close();
    for (const int index : pass.reductions) {
      out_.line("const float v{0} = across_lanes<{1}>(reduce{0});", index, layout_.lanes);
    }
    write_uniforms(pass.after);
  }

  // Returns the loads that fill them.
  std::set<int> declare_packs(std::span<const RowPass> passes) {
    std::set<int> loads;
    for (const RowPass& pass : passes) {
      for (const int index : pass.body) {
        const Instruction& instruction = program_.instructions[index];
        if (instruction.opcode != Opcode::kLoad || !loads.insert(index).second) continue;
        out_.line("Pack<{}> packs{}[{}][{}];", name_of(program_.inputs[instruction.input].dtype), index,
                  layout_.steps_in_flight, layout_.batch);
      }
    }
    return loads;
  }

  // All before the first store or barrier, which the compiler could not move them past.
  void write_loads(const std::set<int>& loads) {
    if (loads.empty()) return;
    open_chunks();
    for (const int index : loads) {
      const int from = program_.instructions[index].input;
      const Matrix& input = program_.inputs[from];
      const std::string start = row_start(input, program_.rows, program_.instructions[index].stretch);
      if (input.cols == program_.cols) {
        out_.line("packs{}[s][k].read<{}>(in{}, {} + col);", index, aligned_, from, start);
      } else {
        out_.line("packs{}[s][k].read_repeating<{}, {}>(in{}, {}, col);", index, aligned_, input.cols, from,
                  start);
      }
    }
    out_.close();
  }

  void write_output(int index) {
    const RowOutput& output = program_.outputs[index];
    const std::string_view reducer = reducer_of(output);
    switch (kind_of(output)) {
      case OutputKind::kStore:
        out_.line("if (row_inside && col_inside{}) Pack<{}>::encode(v{}).{}<{}>(out{}, {} + col);",
                  output.extent.rows ? "" : " && row == 0", name_of(output.dtype), output.value,
                  output.accumulate ? "add_to" : "write", aligned_, index,
                  row_start(program_.shape_of(output), program_.rows));
        break;
      case OutputKind::kTransposed:
        out_.line("staging{}.put(band_row, at - first_col, v{});", index, output.value);
        break;
      case OutputKind::kTotal:
        out_.line("if (row_inside && col_inside) total{}.add(fold<{}>(v{}));", index, reducer, output.value);
        break;
      case OutputKind::kPerColumn:
        if (layout_.resident) {
          out_.line("if (row_inside) columns{0}[k] = combine<{1}>(columns{0}[k], v{2});", index, reducer,
                    output.value);
        } else {
          out_.line(
              "if (col_inside) reduce_into<{0}>({1}, {2}, step == 0, row_inside ? v{3} : "
              "Floats({0}::identity()));",
              reducer, partials_of(index), partial_index(), output.value);
        }
    }
  }

  void write_uniform_output(int index) {
    const RowOutput& output = program_.outputs[index];
    const bool each_row = program_.instructions[output.value].extent.rows;
    const std::string guard =
        fmt::format("if (row_inside && lane == 0 && segment == 0{})", each_row ? "" : " && row == 0");
    if (output.reduction) {
      out_.line("{} store_one<f32, false>({}, row, {});", guard, partials_of(index), value(output.value));
    } else {
      out_.line("{} store_one<{}, {}>(out{}, row, {});", guard, name_of(output.dtype), output.accumulate,
                index, value(output.value));
    }
  }

  void write_end() {
    for (const int index : grid_outputs(plan_)) {
      const RowOutput& output = program_.outputs[index];
      if (output.transposed) {
        out_.line("__syncthreads();");
        out_.line("staging{0}.flush<{1}, {2}, {3}, {4}, {5}>(out{0}, first_row, first_col);", index, aligned_,
                  output.accumulate, aligned_ ? std::gcd(program_.rows, 16 / size_of(output.dtype)) : 1,
                  program_.rows, program_.cols);
      } else if (kind_of(output) == OutputKind::kTotal) {
        out_.line("const float result{0} = across_lanes<kThreads>(total{0});", index);
        out_.line("if (threadIdx.x == 0) store_one<f32, false>({}, blockIdx.x, result{});",
                  partials_of(index), index);
      } else if (output.reduction && layout_.resident) {
        open_chunks();
        out_.line("if (col_inside) Pack<f32>::encode(columns{}[k]).write<true>({}, {});", index,
                  partials_of(index), partial_index());
        out_.close();
      }
    }
  }

  const RowPlan& plan_;
  const RowProgram& program_;
  CudaLayout layout_;
  std::span<const CudaPartials> partials_;
  bool aligned_;
  SourceWriter& out_;
};

// An expression for each argument that is read or written in packs.
std::set<std::string> misalignments(const RowPlan& plan) {
  std::set<std::string> terms;
  for (const RowPass& pass : plan.passes) {
    for (const int index : pass.body) {
      const Instruction& instruction = plan.program.instructions[index];
      if (instruction.opcode == Opcode::kLoad)
        terms.insert(fmt::format("misalignment(in{})", instruction.input));
    }
  }
  for (const int index : grid_outputs(plan)) {
    if (!plan.program.outputs[index].reduction) terms.insert(fmt::format("misalignment(out{})", index));
  }
  return terms;
}

}  // namespace

Matrix cuda_partials_shape(const RowProgram& program, const RowOutput& output, const CudaLayout& layout) {
  if (output.extent.cols) return {layout.bands * layout.slices(), program.cols};
  return {program.instructions[output.value].extent.cols ? layout.blocks() : program.rows, 1};
}

void open_cuda_entry(const RowProgram& program, const std::string& entry, SourceWriter& out) {
  out.line("");
  // Without the second bound, the assembler spills a few registers to fit one more block.
  out.open("extern \"C\" __global__ void __launch_bounds__(kThreads, 1) {}({})", entry,
           parameters(program, true));
}

void write_cuda_kernel(const RowPlan& plan, const CudaLayout& layout, std::span<const CudaPartials> partials,
                       const std::string& entry, SourceWriter& out) {
  out.line("");
  for (const int index : grid_outputs(plan)) {
    const RowOutput& output = plan.program.outputs[index];
    if (!output.transposed) continue;
    out.line("__shared__ Staging<{}, {}, {}> staging{};", name_of(output.dtype), layout.band_rows(),
             layout.segment_cols(), index);
  }
  BodyWriter(plan, layout, partials, true, out).write(entry + "_aligned");

  const std::set<std::string> terms = misalignments(plan);
  if (!terms.empty()) {
    // Rare, so it is kept small. It adds in the same order.
    CudaLayout plain = layout;
    plain.resident = false;
    plain.batch = 1;
    plain.steps_in_flight = 1;
    out.line("");
    BodyWriter(plan, plain, partials, false, out).write(entry + "_unaligned");
  }

  const std::string arguments = parameters(plan.program, false);
  open_cuda_entry(plan.program, entry, out);
  if (!terms.empty()) out.line("if ({}) return {}_unaligned({});", fmt::join(terms, " | "), entry, arguments);
  out.line("{}_aligned({});", entry, arguments);
  out.close();
}

}  // namespace titan
