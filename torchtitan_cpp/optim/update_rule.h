// What the optimizer's rules have in common: the shards that they update, and the kernel that does it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "torchtitan_cpp/device/stream.h"
#include "torchtitan_cpp/models/parameter.h"
#include "torchtitan_cpp/runtime/program_builder.h"

namespace titan {

// Any of the arrays but the last two may be on the host.
struct OptimizedShard {
  Parameter parameter;
  int64_t index = 0;  // among the whole model's parameters
  // Where `weight` starts in the parameter. A vector is one row.
  int64_t first_row = 0;
  int64_t first_col = 0;
  Array weight;
  Array gradient;            // empty if it is never stored
  std::vector<Array> slots;  // its rule's state, which Optimizer adds
  // What the update also makes of the new weight, which saves reading it again.
  std::optional<Array> copy;          // in the type that is computed with
  std::optional<Array> amax;          // the largest magnitude
  Channel reduce = Channel::kReduce;  // among the ranks that hold the other shards
};

// What the host uploads for a step.
enum class StepScalar : uint8_t { kStep, kRate, kCorrectedRate, kVarianceCorrection, kDecayFactor };
inline constexpr int kStepScalarCount = 5;

// What any update reads besides its shard.
struct UpdateInputs {
  Array scalars;  // by StepScalar
  Array halted;
  std::optional<Array> clip_factor;
  // For rounding to bfloat16: a random number for each parameter, and 0, 1, 2 and so on.
  Array keys;
  Array indices;
};

class UpdateRule : public Handle {
 public:
  // The suffixes of the arrays that it keeps for a parameter. They have its shape, start as zeros and are
  // saved.
  virtual std::vector<std::string> slots() const = 0;

  // A program passes each of the rule's shards once, and has updated them all after the last. The gradient
  // need not outlive the call.
  virtual void emit(const OptimizedShard& shard, const Array& gradient, ProgramBuilder& builder) = 0;
};

// One row program over a shard. It stores nothing once the job has halted, and rounds bfloat16 state
// stochastically, with noise that depends on the seed, the step, the parameter's name and the element's
// index.
class UpdateKernel {
 public:
  // `operands` are all the arrays that it reads or updates. The arguments outlive it.
  UpdateKernel(const UpdateInputs& inputs, const OptimizedShard& shard, std::vector<Array> operands);

  Expr operator[](const Array& operand);
  Expr operator[](StepScalar scalar);
  Expr clipped(const Array& gradient);

  Expr update(const Array& state, Expr value);  // returns what it then holds
  void update_weight(Expr value);
  void write(const Array& result, Expr value);

  void emit(const std::string& name, ProgramBuilder& builder) const;

 private:
  const UpdateInputs& inputs_;
  const OptimizedShard& shard_;
  std::vector<Array> operands_;
  std::vector<Array> results_;
  RowBuilder rows_;
  std::optional<Array> separate_amax_;
};

// Whether an update of the shard needs UpdateInputs::keys and indices.
bool rounds_stochastically(const OptimizedShard& shard);

}  // namespace titan
