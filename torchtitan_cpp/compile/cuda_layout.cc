#include "torchtitan_cpp/compile/cuda_layout.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <set>

#include "torchtitan_cpp/base/numbers.h"

namespace titan {
namespace {

constexpr int64_t kSegmentChunks = 2;  // for each thread
constexpr int64_t kTileLanes = 8;
constexpr int64_t kMaxTileSteps = 4;
constexpr int64_t kStagedBytes = 8;  // times the 4096 elements of a step, stays within static shared memory
constexpr int64_t kMaxSteps = 64;    // a float32 sum down a column stays accurate for this long
// Fewer bands leave fewer partial results; these many give each of an H100's 132 multiprocessors 2 blocks.
constexpr int64_t kFewBlocks = 264;
constexpr int64_t kManyBlocks = 16 * kFewBlocks;
// Of a thread's 255 registers, leaving the rest for addresses and for the chunk being computed.
constexpr int64_t kResidentRegisters = 160;
constexpr int64_t kBatchRegisters = 64;
constexpr int64_t kStepsRegisters = 32;  // for the loads of several steps at once
constexpr int64_t kMaxResidentChunks = 8;

bool is_sum_of_grid(const RowProgram& program, const RowOutput& output) {
  return output.reduction == Reduction::kSum && program.instructions[output.value].extent.cols;
}

int64_t staged_bytes(const RowOutput& output) { return output.transposed ? size_of(output.dtype) : 0; }

// What the outputs that vary by column ask of a layout.
struct Demands {
  int64_t staged_bytes = 0;
  int64_t per_column = 0;
  bool totals = false;
  bool sums = false;
  bool total_sums = false;
};

Demands demands_of(const RowPlan& plan) {
  Demands demands;
  for (const RowPass& pass : plan.passes) {
    for (const int index : pass.outputs) {
      const RowOutput& output = plan.program.outputs[index];
      demands.staged_bytes += staged_bytes(output);
      demands.per_column += kind_of(output) == OutputKind::kPerColumn ? 1 : 0;
      demands.totals |= kind_of(output) == OutputKind::kTotal;
      demands.sums |= output.reduction == Reduction::kSum;
      demands.total_sums |= output.reduction == Reduction::kSum && !output.extent.cols;
    }
  }
  return demands;
}

int64_t choose_steps(const RowProgram& program, const Demands& demands, const CudaLayout& layout) {
  const int64_t most = ceil_div(program.rows, layout.slices());
  const auto for_blocks = [&](int64_t blocks, int64_t across) {
    return std::min({ceil_div(most * across, blocks), most, kMaxSteps});
  };
  if (demands.staged_bytes > 0) return std::min({kStagedBytes / demands.staged_bytes, kMaxTileSteps, most});
  if (demands.sums) return for_blocks(kFewBlocks, 1);
  if (demands.per_column > 0) return for_blocks(kFewBlocks, layout.segments);
  return demands.totals ? for_blocks(kManyBlocks, layout.segments) : 1;
}

// Bytes for each column: of the inputs as loaded, and of the computed values that a later pass picks up.
struct Footprint {
  int64_t loaded = 0;
  int64_t carried = 0;
};

Footprint footprint_of(const RowPlan& plan) {
  const RowProgram& program = plan.program;
  Footprint footprint;
  std::set<int> computed;
  std::set<int> carried;
  for (const RowPass& pass : plan.passes) {
    const std::set<int> earlier = computed;
    for (const int index : pass.body) {
      if (!computed.insert(index).second) continue;
      const Instruction& instruction = program.instructions[index];
      if (instruction.opcode == Opcode::kLoad)
        footprint.loaded += size_of(program.inputs[instruction.input].dtype);
      for (const int operand : operands_of(instruction)) {
        if (earlier.contains(operand)) carried.insert(operand);
      }
    }
  }
  footprint.carried = 4 * std::ssize(carried);
  return footprint;
}

void choose_residence(const RowPlan& plan, const Demands& demands, CudaLayout& layout) {
  const Footprint footprint = footprint_of(plan);
  const auto registers = [&](int64_t bytes) { return std::max<int64_t>(bytes * layout.chunk_cols / 4, 1); };
  const int64_t held = registers(footprint.loaded + footprint.carried + 4 * demands.per_column);
  layout.resident = layout.chunks <= kMaxResidentChunks && layout.chunks * held <= kResidentRegisters;
  const int64_t affordable = std::clamp<int64_t>(kBatchRegisters / registers(footprint.loaded), 1, 4);
  layout.batch = layout.resident ? layout.chunks : std::min(affordable, layout.chunks);
  while (layout.resident && layout.steps % (2 * layout.steps_in_flight) == 0 &&
         2 * layout.steps_in_flight * layout.chunks * registers(footprint.loaded) <= kStepsRegisters &&
         2 * layout.steps_in_flight * layout.chunks <= kMaxResidentChunks) {
    layout.steps_in_flight *= 2;
  }
}

}  // namespace

int64_t cuda_chunk_cols(const RowProgram& program) {
  const auto is_wide_store = [](const RowOutput& output) {
    return kind_of(output) == OutputKind::kStore && output.extent.cols && size_of(output.dtype) == 4;
  };
  const auto is_sum = [](const RowOutput& output) { return output.reduction == Reduction::kSum; };
  const bool narrow = !program.has_row_reduction() && std::ranges::any_of(program.outputs, is_wide_store) &&
                      std::ranges::none_of(program.outputs, is_sum);
  return std::gcd(program.cols, int64_t{narrow ? 4 : 8});
}

std::vector<std::vector<int>> split_into_launches(const RowProgram& program) {
  int64_t staged = 0;
  for (const RowOutput& output : program.outputs) staged += staged_bytes(output);

  std::vector<std::vector<int>> launches;
  std::vector<int> sums;
  std::vector<int> rest;
  for (int i = 0; i < std::ssize(program.outputs); ++i) {
    const RowOutput& output = program.outputs[i];
    if (is_sum_of_grid(program, output) && staged > 0) {
      sums.push_back(i);
    } else if (output.transposed && staged > kStagedBytes) {
      launches.push_back({i});
    } else {
      rest.push_back(i);
    }
  }
  if (!sums.empty()) launches.push_back(sums);
  if (!rest.empty()) launches.push_back(rest);
  return launches;
}

CudaLayout choose_cuda_layout(const RowPlan& plan) {
  const RowProgram& program = plan.program;
  const Demands demands = demands_of(plan);
  const int64_t chunks = plan.passes.empty() ? 1 : program.cols / cuda_chunk_cols(program);
  CudaLayout layout{.chunk_cols = cuda_chunk_cols(program)};
  const auto enough =
      static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(ceil_div(chunks, kSegmentChunks))));
  layout.lanes = std::min(enough, demands.staged_bytes > 0 ? kTileLanes : kCudaThreads);
  layout.chunks = ceil_div(chunks, layout.lanes);
  // A total is added in the same order with or without a row reduction beside it.
  if (!plan.reduces_rows() && !demands.total_sums) layout.chunks = std::min(layout.chunks, kSegmentChunks);
  layout.segments = ceil_div(chunks, layout.lanes * layout.chunks);
  layout.steps = choose_steps(program, demands, layout);
  layout.bands = ceil_div(program.rows, layout.band_rows());
  choose_residence(plan, demands, layout);
  return layout;
}

}  // namespace titan
