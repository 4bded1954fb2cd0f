// The order of a sum depends on the grid's shape alone. A segment of a row is added in float32, as
// vector_math.inc lays down, and so is a column of a band, from the top. Those short sums are added in
// float64, in order.
#include "torchtitan_cpp/backends/cpu/rows/row_driver.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <limits>
#include <utility>

#include "torchtitan_cpp/backends/cpu/cpu_kernel.h"
#include "torchtitan_cpp/backends/cpu/rows/strip_ops.h"
#include "torchtitan_cpp/backends/cpu/rows/transpose.h"
#include "torchtitan_cpp/backends/cpu/threads.h"
#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/numbers.h"

namespace titan::cpu {
namespace {

constexpr Index kCacheLine = 64;
constexpr Index kColumnBlock = 64;         // partials of this many columns are combined at a time
constexpr Index kGroupElements = 4096;     // stay in the cache from one pass to the next
constexpr Index kMinTaskElements = 32768;  // are worth waking a thread for
constexpr Index kTaskSegments = 8;

float identity_of(Reduction reduction) {
  return reduction == Reduction::kSum ? 0 : -std::numeric_limits<float>::infinity();
}

double combine(Reduction reduction, double a, double b) {
  if (reduction == Reduction::kSum) return a + b;
  return a > b || std::isnan(a) ? a : b;
}

struct Range {
  Index begin = 0;
  Index end = 0;

  Index size() const { return end - begin; }
};

// Piece `index`, when [0, total) is cut into pieces of `size`.
Range piece(Index index, Index size, Index total) {
  return {index * size, std::min((index + 1) * size, total)};
}

struct RowTiling {
  explicit RowTiling(const RowProgram& program)
      : band_rows(program.rows >= 16 * kMaxBandRows ? kMaxBandRows : kMaxBandRows / 4),
        bands(ceil_div(program.rows, band_rows)),
        segments(ceil_div(program.cols, kSegmentCols)),
        padded_cols(round_up(program.cols, kColumnBlock)),
        tile_rows(std::max<Index>(kSegmentCols / round_up(program.cols, kMaxLanes), 1)),
        group_rows(band_rows),
        task_segments(has_output(program, OutputKind::kTransposed) ? 1 : kTaskSegments) {
    if (program.has_row_reduction()) {
      group_rows = std::max(kGroupElements / padded_cols / tile_rows, Index{1}) * tile_rows;
      task_segments = segments;
    }
    const Index task_cols = std::min(task_segments * kSegmentCols, program.cols);
    task_bands = ceil_div(kMinTaskElements, band_rows * task_cols);
  }

  Index band_rows;
  Index bands;
  Index segments;
  Index padded_cols;
  Index tile_rows;
  Index group_rows;  // go through all passes together
  Index task_segments;
  Index task_bands = 1;
};

// Hands out offsets of whole cache lines.
struct OffsetAllocator {
  Index bytes = 0;

  Index take(Index size) { return std::exchange(bytes, bytes + round_up(size, kCacheLine)); }
};

template <typename T>
T* place(std::byte* base, Index offset) {
  return reinterpret_cast<T*>(base + offset);
}

// What all launches of a kernel share. The workspace holds the partial results, then a scratch area for
// each thread.
struct Schedule {
  Schedule(RowPlan planned, std::unique_ptr<PassRunner> runner)
      : plan(std::move(planned)), passes(std::move(runner)), tiling(plan.program) {
    const RowProgram& program = plan.program;
    const Index outputs = std::ssize(program.outputs);
    args = scratch.take((std::ssize(program.inputs) + outputs) * Index{sizeof(void*)});
    slots = scratch.take(output_slot(program, static_cast<int>(outputs)) * Index{sizeof(float)});
    row_totals = scratch.take(std::ssize(program.instructions) * Index{sizeof(double)});
    pass_scratch = scratch.take(passes->scratch_floats() * Index{sizeof(float)});
    for (const RowOutput& output : program.outputs) areas.push_back(take_area(output));
  }

  Index take_area(const RowOutput& output) {
    switch (kind_of(output)) {
      case OutputKind::kTransposed:
        return scratch.take(tiling.band_rows * kStagingPitch * size_of(output.dtype));
      case OutputKind::kPerColumn:
        return shared.take(tiling.bands * tiling.padded_cols * Index{sizeof(float)});
      case OutputKind::kTotal:
        return shared.take(tiling.bands * totals_per_band(output) * Index{sizeof(double)});
      default:
        return 0;
    }
  }

  Index totals_per_band(const RowOutput& output) const {
    return plan.program.instructions[output.value].extent.cols ? tiling.segments : 1;
  }

  RowPlan plan;
  std::unique_ptr<PassRunner> passes;
  RowTiling tiling;
  const StripOps* ops = &strip_ops();
  OffsetAllocator shared;
  OffsetAllocator scratch;
  Index args = 0;  // offsets in a scratch area
  Index slots = 0;
  Index row_totals = 0;
  Index pass_scratch = 0;
  std::vector<Index> areas;  // for each output: its staging area, or its partials in the shared part
};

// One thread's work on some segments of one band.
class BandWork {
 public:
  BandWork(const Schedule& schedule, std::span<void* const> args, std::byte* shared, std::byte* scratch,
           Index band, Range segments)
      : schedule_(schedule),
        program_(schedule.plan.program),
        args_(args),
        shared_(shared),
        scratch_(scratch),
        slots_(place<float>(scratch, schedule.slots)),
        band_(band),
        segments_(segments),
        rows_(piece(band, schedule.tiling.band_rows, program_.rows)),
        cols_{segments.begin * kSegmentCols, std::min(segments.end * kSegmentCols, program_.cols)} {}

  void run() const {
    const RowPlan& plan = schedule_.plan;
    prepare_outputs();
    compute_uniforms(plan.setup, {0, rows_.size()});
    const Index group_rows = schedule_.tiling.group_rows;
    for (Index group = 0; group * group_rows < rows_.size(); ++group) {
      for (size_t pass = 0; pass < plan.passes.size(); ++pass) {
        run_pass(pass, piece(group, group_rows, rows_.size()));
      }
    }
    if (segments_.begin == 0) {
      for (const int output : plan.uniform_outputs) write_uniform(output);
    }
    write_transposed();
  }

 private:
  void** tile_args() const { return place<void*>(scratch_, schedule_.args); }
  size_t arg_of(int output) const { return program_.inputs.size() + output; }

  double* band_totals(int output) const {
    return place<double>(shared_, schedule_.areas[output]) +
           band_ * schedule_.totals_per_band(program_.outputs[output]);
  }

  void prepare_outputs() const {
    std::ranges::copy(args_, tile_args());
    for (int i = 0; i < std::ssize(program_.outputs); ++i) {
      const RowOutput& output = program_.outputs[i];
      if (output.transposed) tile_args()[arg_of(i)] = scratch_ + schedule_.areas[i];
      if (!output.reduction) continue;
      const float identity = identity_of(*output.reduction);
      if (output.extent.cols) {
        float* partials = place<float>(shared_, schedule_.areas[i]) + band_ * schedule_.tiling.padded_cols;
        std::fill(partials + cols_.begin, partials + round_up(cols_.end, kColumnBlock), identity);
        tile_args()[arg_of(i)] = partials;
      } else {
        const Index end = std::min(segments_.end, schedule_.totals_per_band(output));
        for (Index segment = segments_.begin; segment < end; ++segment) band_totals(i)[segment] = identity;
      }
    }
  }

  // Vectors run down the rows here. They may overrun into rows whose turn has not come.
  void compute_uniforms(const std::vector<int>& instructions, Range rows) const {
    const StripShape shape{1, rows.size()};
    for (const int index : instructions) {
      const Instruction& instruction = program_.instructions[index];
      float* out = slots_ + instruction_slot(index) + rows.begin;
      if (instruction.opcode == Opcode::kLoad) {
        const Matrix& input = program_.inputs[instruction.input];
        const Index run = instruction.stretch > 1 ? 1 : rows.size();  // of rows that lie side by side
        for (Index done = 0; done < rows.size(); done += run) {
          const Index first = (rows_.begin + rows.begin + done) / instruction.stretch;
          schedule_.ops->load({args_[instruction.input], {1, input.rows, input.dtype}, 0, first}, {1, run},
                              out + done);
        }
        continue;
      }
      std::array<Operand, 3> operands;
      for (int k = 0; k < operand_count(instruction.opcode); ++k) {
        operands.at(k).data = slots_ + instruction_slot(instruction.operands.at(k)) + rows.begin;
      }
      schedule_.ops->compute(instruction, shape, operands, out);
    }
  }

  // `rows` count from the start of the band.
  void run_pass(size_t index, Range rows) const {
    const RowPass& pass = schedule_.plan.passes[index];
    auto* pass_scratch = place<float>(scratch_, schedule_.pass_scratch);
    Tile tile{.args = tile_args(), .slots = slots_};
    for (tile.band_row = rows.begin; tile.band_row < rows.end; tile.band_row += tile.rows) {
      tile.row = rows_.begin + tile.band_row;
      tile.rows = std::min(schedule_.tiling.tile_rows, rows.end - tile.band_row);
      for (tile.col = cols_.begin; tile.col < cols_.end; tile.col += tile.cols) {
        tile.cols = std::min(kSegmentCols, cols_.end - tile.col);
        schedule_.passes->run(index, tile, pass_scratch);
        if (schedule_.tiling.segments > 1) collect_row_reductions(pass, tile);
        collect_totals(pass, tile);
      }
    }
    compute_uniforms(pass.after, rows);
  }

  // Rows of several segments come one to a tile.
  void collect_row_reductions(const RowPass& pass, const Tile& tile) const {
    for (const int index : pass.reductions) {
      float& slot = slots_[instruction_slot(index) + tile.band_row];
      double& total = place<double>(scratch_, schedule_.row_totals)[index];
      total = tile.col == 0 ? slot : combine(reduction_of(program_.instructions[index].opcode), total, slot);
      slot = static_cast<float>(total);
    }
  }

  void collect_totals(const RowPass& pass, const Tile& tile) const {
    for (const int index : pass.outputs) {
      const RowOutput& output = program_.outputs[index];
      if (!output.reduction || output.extent.cols) continue;
      add_to(band_totals(index)[tile.col / kSegmentCols], *output.reduction,
             slots_ + output_slot(program_, index) + tile.band_row, tile.rows);
    }
  }

  static void add_to(double& total, Reduction reduction, const float* values, Index count) {
    for (Index i = 0; i < count; ++i) total = combine(reduction, total, values[i]);
  }

  void write_uniform(int index) const {
    const RowOutput& output = program_.outputs[index];
    const float* values = slots_ + instruction_slot(output.value);
    if (output.reduction) {
      add_to(*band_totals(index), *output.reduction, values, rows_.size());
    } else if (output.extent.rows || band_ == 0) {
      schedule_.ops->store(values, {1, output.extent.rows ? rows_.size() : 1},
                           {args_[arg_of(index)], {1, program_.rows, output.dtype}, 0, rows_.begin},
                           output.accumulate);
    }
  }

  void write_transposed() const {
    for (int i = 0; i < std::ssize(program_.outputs); ++i) {
      const RowOutput& output = program_.outputs[i];
      if (!output.transposed) continue;
      const Index first = (cols_.begin * program_.rows + rows_.begin) * size_of(output.dtype);
      transpose({rows_.size(), cols_.size(), output.dtype}, tile_args()[arg_of(i)], kStagingPitch,
                static_cast<std::byte*>(args_[arg_of(i)]) + first, program_.rows, output.accumulate);
    }
  }

  const Schedule& schedule_;
  const RowProgram& program_;
  std::span<void* const> args_;
  std::byte* shared_;
  std::byte* scratch_;
  float* slots_;
  Index band_;
  Range segments_;
  Range rows_;
  Range cols_;
};

void write_reduced(const RowOutput& output, double total, float& out) {
  out = output.accumulate ? out + static_cast<float>(total) : static_cast<float>(total);
}

template <Reduction kReduction>
std::array<double, kColumnBlock> combine_bands(const RowTiling& tiling, const float* partials) {
  std::array<double, kColumnBlock> totals{};
  totals.fill(identity_of(kReduction));
  for (Index band = 0; band < tiling.bands; ++band, partials += tiling.padded_cols) {
    for (Index i = 0; i < kColumnBlock; ++i) totals[i] = combine(kReduction, totals[i], partials[i]);
  }
  return totals;
}

class RowKernel final : public CpuKernel {
 public:
  RowKernel(RowPlan plan, std::unique_ptr<PassRunner> passes)
      : schedule_(std::move(plan), std::move(passes)) {}

  int64_t workspace_bytes() const override {
    return kCacheLine + schedule_.shared.bytes + threads_ * schedule_.scratch.bytes;
  }

  void run(std::span<void* const> args, void* workspace) override {
    const RowProgram& program = schedule_.plan.program;
    check(args.size() == program.inputs.size() + program.outputs.size(), "a row kernel got {} arguments",
          args.size());
    check(thread_count() <= threads_, "the thread count grew after a row kernel was prepared");
    auto space = static_cast<size_t>(workspace_bytes());
    auto* shared = static_cast<std::byte*>(std::align(kCacheLine, space - kCacheLine, workspace, space));

    const RowTiling& tiling = schedule_.tiling;
    const Index across = ceil_div(tiling.segments, tiling.task_segments);
    parallel_for(ceil_div(tiling.bands, tiling.task_bands) * across, [&](Index task, int thread) {
      std::byte* scratch = shared + schedule_.shared.bytes + thread * schedule_.scratch.bytes;
      const Range bands = piece(task / across, tiling.task_bands, tiling.bands);
      const Range segments = piece(task % across, tiling.task_segments, tiling.segments);
      for (Index band = bands.begin; band < bands.end; ++band) {
        BandWork(schedule_, args, shared, scratch, band, segments).run();
      }
    });

    for (size_t i = 0; i < program.outputs.size(); ++i) {
      const RowOutput& output = program.outputs[i];
      if (!output.reduction) continue;
      auto* out = static_cast<float*>(args[program.inputs.size() + i]);
      if (output.extent.cols) {
        finish_columns(output, *output.reduction, place<float>(shared, schedule_.areas[i]), out);
      } else {
        finish_total(output, *output.reduction, place<double>(shared, schedule_.areas[i]), *out);
      }
    }
  }

 private:
  void finish_columns(const RowOutput& output, Reduction reduction, const float* partials, float* out) const {
    const RowTiling& tiling = schedule_.tiling;
    const auto combined =
        reduction == Reduction::kSum ? combine_bands<Reduction::kSum> : combine_bands<Reduction::kMax>;
    const Index task_cols = round_up(ceil_div(kMinTaskElements, tiling.bands), kColumnBlock);
    parallel_for(ceil_div(tiling.padded_cols, task_cols), [&](Index task, int /*thread*/) {
      const Range cols = piece(task, task_cols, schedule_.plan.program.cols);
      for (Index col = cols.begin; col < cols.end; col += kColumnBlock) {
        const std::array<double, kColumnBlock> totals = combined(tiling, partials + col);
        for (Index i = 0; i < std::min(kColumnBlock, cols.end - col); ++i) {
          write_reduced(output, totals[i], out[col + i]);
        }
      }
    });
  }

  void finish_total(const RowOutput& output, Reduction reduction, const double* partials, float& out) const {
    double total = identity_of(reduction);
    const Index count = schedule_.tiling.bands * schedule_.totals_per_band(output);
    for (Index i = 0; i < count; ++i) total = combine(reduction, total, partials[i]);
    write_reduced(output, total, out);
  }

  Schedule schedule_;
  int threads_ = thread_count();
};

}  // namespace

std::unique_ptr<Kernel> make_row_kernel(RowPlan plan, std::unique_ptr<PassRunner> passes) {
  return std::make_unique<RowKernel>(std::move(plan), std::move(passes));
}

}  // namespace titan::cpu
