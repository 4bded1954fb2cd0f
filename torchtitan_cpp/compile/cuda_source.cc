#include "torchtitan_cpp/compile/cuda_source.h"

#include <limits>
#include <map>
#include <string_view>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/compile/cuda_kernel_writer.h"

namespace titan {
namespace {

constexpr std::string_view kPreludeText =
#include "embedded/cuda_prelude.inc.txt"
    ;

constexpr int64_t kPartialsAlignment = 256;
constexpr int64_t kFinishCols = 32;  // for each block

CudaLaunch launch_of(const std::string& entry, int64_t blocks) {
  check(blocks <= std::numeric_limits<int>::max(), "{} needs {} blocks, more than CUDA allows", entry,
        blocks);
  return {.entry = entry, .grid = {static_cast<unsigned>(blocks), 1, 1}, .block = kCudaThreads};
}

// For each input that the plan loads, how many times.
std::map<int, int> passes_by_input(const RowPlan& plan) {
  std::map<int, int> passes;
  const auto count_loads = [&](const std::vector<int>& instructions) {
    for (const int index : instructions) {
      const Instruction& instruction = plan.program.instructions[index];
      if (instruction.opcode == Opcode::kLoad) ++passes[instruction.input];
    }
  };
  count_loads(plan.setup);
  for (const RowPass& pass : plan.passes) count_loads(pass.body);
  return passes;
}

// One launch combines the partial results of all reduced outputs, each with blocks of its own.
CudaLaunch write_finish(const RowProgram& program, std::span<const CudaPartials> partials,
                        const std::string& entry, SourceWriter& out) {
  open_cuda_entry(program, entry, out);
  int64_t first = 0;
  for (size_t i = 0; i < program.outputs.size(); ++i) {
    const RowOutput& output = program.outputs[i];
    if (!output.reduction) continue;
    const auto& [offset, shape] = partials[i];
    const int64_t width = output.extent.cols ? kFinishCols : 1;
    const int64_t end = first + ceil_div(shape.cols, width);
    out.line(
        "if (blockIdx.x < {}) return finish<{}, {}, {}, {}, {}>(workspace + {}, blockIdx.x - {}, out{});",
        end, reducer_of(*output.reduction), output.accumulate, shape.rows, shape.cols, width, offset, first,
        i);
    first = end;
  }
  out.close();
  return launch_of(entry, first);
}

}  // namespace

int64_t cuda_bytes_moved(const RowProgram& program) {
  int64_t bytes = 0;
  for (const std::vector<int>& outputs : split_into_launches(program)) {
    const RowPlan plan = plan_fewest_passes(program, outputs);
    const CudaLayout layout = choose_cuda_layout(plan);
    for (const auto& [input, passes] : passes_by_input(plan)) {
      const Matrix& shape = program.inputs[input];
      const bool is_whole = shape.rows == program.rows && shape.cols == program.cols;
      bytes += shape.bytes() * (is_whole && !layout.resident ? passes : 1);
    }
    for (const int index : outputs) {
      const RowOutput& output = program.outputs[index];
      bytes += program.shape_of(output).bytes() * (output.accumulate ? 2 : 1);
      if (!output.reduction) continue;
      // A thread that does not hold its columns' results adds to them in memory, at every step.
      const int64_t trips = output.extent.cols && !layout.resident ? layout.steps : 1;
      bytes += 2 * trips * cuda_partials_shape(program, output, layout).bytes();
    }
  }
  return bytes;
}

CudaSource generate_cuda_source(const RowProgram& program, const std::string& name) {
  SourceWriter out;
  out.line("namespace {}_kernels {{\n", name);
  out.line("constexpr int kThreads = {};", kCudaThreads);
  out.line("constexpr int kVector = {};\n", cuda_chunk_cols(program));
  out.line("{}", kPreludeText);
  out.listing(program);

  CudaSource source;
  std::vector<CudaPartials> partials(program.outputs.size());
  for (const std::vector<int>& outputs : split_into_launches(program)) {
    const RowPlan plan = plan_fewest_passes(program, outputs);
    const CudaLayout layout = choose_cuda_layout(plan);
    for (const int index : outputs) {
      if (!program.outputs[index].reduction) continue;
      partials[index] = {source.workspace_bytes,
                         cuda_partials_shape(program, program.outputs[index], layout)};
      source.workspace_bytes += round_up(partials[index].shape.bytes(), kPartialsAlignment);
    }
    const std::string entry =
        source.launches.empty() ? name : fmt::format("{}_part{}", name, source.launches.size());
    write_cuda_kernel(plan, layout, partials, entry, out);
    source.launches.push_back(launch_of(entry, layout.blocks()));
  }
  if (source.workspace_bytes > 0)
    source.launches.push_back(write_finish(program, partials, name + "_finish", out));
  out.line("\n}}  // namespace {}_kernels", name);
  source.text = out.text();
  return source;
}

}  // namespace titan
