#include "torchtitan_cpp/backends/cpu/rows/interpreter.h"

#include <algorithm>
#include <array>
#include <vector>

#include "torchtitan_cpp/backends/cpu/rows/strip_ops.h"

namespace titan::cpu {
namespace {

constexpr Index kStripFloats = kSegmentCols + kMaxLanes;

// For each instruction of the body, the strip that holds it. Strips are reused, to stay in the cache.
std::vector<Index> assign_strips(const RowProgram& program, const RowPass& pass) {
  const std::vector<Instruction>& all = program.instructions;
  std::vector<int> last_use(all.size());
  for (const int index : pass.body) {
    for (const int operand : operands_of(all[index])) last_use[operand] = index;
  }
  const auto end = static_cast<int>(all.size());
  for (const int reduction : pass.reductions) last_use[all[reduction].operands[0]] = end;
  for (const int output : pass.outputs) last_use[program.outputs[output].value] = end;

  std::vector<Index> strip_of(all.size());
  std::vector<int> busy_until;
  for (const int index : pass.body) {
    auto strip = std::ranges::find_if(busy_until, [&](int until) { return until <= index; });
    if (strip == busy_until.end()) strip = busy_until.emplace(strip);
    *strip = last_use[index];
    strip_of[index] = strip - busy_until.begin();
  }
  return strip_of;
}

class Interpreter final : public PassRunner {
 public:
  explicit Interpreter(const RowPlan& plan) : program_(plan.program), passes_(plan.passes) {
    for (const RowPass& pass : passes_) {
      strips_ =
          std::max(strips_, std::ranges::max(strip_of_.emplace_back(assign_strips(program_, pass))) + 1);
    }
  }

  Index scratch_floats() const override { return strips_ * kStripFloats; }

  void run(size_t pass, const Tile& tile, float* scratch) const override {
    const StripShape shape{tile.rows, tile.cols};
    const auto strip = [&](int index) { return scratch + strip_of_[pass][index] * kStripFloats; };
    const auto slot = [&](int index) { return tile.slots + instruction_slot(index) + tile.band_row; };
    for (const int index : passes_[pass].body) {
      const Instruction& instruction = program_.instructions[index];
      if (instruction.opcode == Opcode::kLoad) {
        ops_.load({tile.args[instruction.input], program_.inputs[instruction.input], tile.row, tile.col,
                   instruction.stretch},
                  shape, strip(index));
        continue;
      }
      std::array<Operand, 3> operands;
      for (int k = 0; k < operand_count(instruction.opcode); ++k) {
        const int from = instruction.operands.at(k);
        const bool uniform = !program_.instructions[from].extent.cols;
        operands.at(k) = {uniform ? slot(from) : strip(from), uniform};
      }
      ops_.compute(instruction, shape, operands, strip(index));
    }
    for (const int index : passes_[pass].reductions) {
      const Instruction& instruction = program_.instructions[index];
      ops_.reduce_each_row(reduction_of(instruction.opcode), strip(instruction.operands[0]), shape,
                           slot(index));
    }
    for (const int index : passes_[pass].outputs) write(index, strip(program_.outputs[index].value), tile);
  }

 private:
  void write(int index, const float* strip, const Tile& tile) const {
    const RowOutput& output = program_.outputs[index];
    const StripShape shape{tile.rows, tile.cols};
    void* to = tile.args[program_.inputs.size() + index];
    if (output.reduction && output.extent.cols) {
      ops_.reduce_each_column(*output.reduction, strip, shape, static_cast<float*>(to) + tile.col);
    } else if (output.reduction) {
      ops_.reduce_each_row(*output.reduction, strip, shape,
                           tile.slots + output_slot(program_, index) + tile.band_row);
    } else if (output.transposed) {
      ops_.store(strip, shape, {to, {kMaxBandRows, kStagingPitch, output.dtype}, tile.band_row, 0}, false);
    } else if (output.extent.rows || tile.row == 0) {
      ops_.store(strip, {output.extent.rows ? tile.rows : 1, tile.cols},
                 {to, program_.shape_of(output), tile.row, tile.col}, output.accumulate);
    }
  }

  RowProgram program_;
  std::vector<RowPass> passes_;
  const StripOps& ops_ = strip_ops();
  std::vector<std::vector<Index>> strip_of_;  // for each pass
  Index strips_ = 0;
};

}  // namespace

std::unique_ptr<PassRunner> interpret_passes(const RowPlan& plan) {
  return std::make_unique<Interpreter>(plan);
}

}  // namespace titan::cpu
