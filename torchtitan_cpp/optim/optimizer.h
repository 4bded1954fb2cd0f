// The gradient's norm, clipping, and each parameter's update rule, as tasks on each rank's shards. The host
// takes no part but to upload a few scalars beforehand.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "torchtitan_cpp/config/job_config.h"
#include "torchtitan_cpp/models/model.h"
#include "torchtitan_cpp/optim/orthogonalize.h"
#include "torchtitan_cpp/optim/update_rule.h"

namespace titan {

// Of the moments.
DType state_dtype(const JobConfig& config);

// What a step found. All but `loss_share` is the same on every rank.
struct StepReport {
  float loss = 0;
  float gradient_norm = 0;
  // From the first step whose loss or norm is not finite on, no weight changes. With the optimizer in the
  // backward pass that holds only from the next step on, and the state is lost.
  bool halted = false;
  std::vector<float> squared_norms;  // of each parameter's gradient
  float loss_share = 0;              // what this rank's tokens add to `loss`
};

class Optimizer {
 public:
  using Scalars = std::array<float, kStepScalarCount>;

  // Adds the rules' slots to the state. `counted` has a 0 or 1 for each of the model's parameters and then
  // for the loss, so that the ranks holding copies count them once.
  Optimizer(const JobConfig& config, std::vector<OptimizedShard> shards, const Array& counted,
            const Array& loss_weight, CopyCoordinates place, StateLayout& state);
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;

  // The names of what is kept for a parameter that trains, on whichever rank.
  std::vector<std::string> slots_of(const Parameter& parameter) const;

  // The constants to upload, by their names in the state.
  const std::map<std::string, Table>& tables() const { return tables_; }

  // Where a step adds up its tokens' losses.
  Array loss_sum() const { return local_.element(parameters_); }

  // While this is not 0, no update changes anything.
  const Array& halted() const { return inputs_.halted; }

  // Upload scalars_for() here before each step. `updates` counts those since the slots were zeros.
  const Array& scalars() const { return inputs_.scalars; }
  Scalars scalars_for(int64_t step, int64_t updates, double learning_rate) const;

  // Download this after a step, for parse_report().
  const Array& report() const { return report_; }
  StepReport parse_report(std::span<const float> report) const;

  // Within the backward pass, when a parameter's gradient is complete and passes through the device. One that
  // is offloaded is measured now. With the optimizer in the backward pass, it is also applied.
  void take_gradient(int64_t parameter, const Array& gradient, ProgramBuilder& builder);

  // After it, in this order.
  void emit_clip(ProgramBuilder& builder) const;
  void emit_update(ProgramBuilder& builder);

 private:
  enum Field : uint8_t {
    kLossSum,
    kLoss,
    kNorm,
    kClipFactor,
    kHalted,
    kLossShare,
    kFieldCount
  };  // after the squared norms
  Array field(Field which) const { return report_.element(parameters_ + which); }

  UpdateRule& rule_for(const Parameter& parameter) const;
  void add_noise_tables(int64_t seed, StateLayout& state);
  bool is_measured_early(const OptimizedShard& shard) const;
  void emit_measure(const OptimizedShard& shard, const Array& gradient, ProgramBuilder& builder) const;

  JobConfig::Optimizer options_;
  double max_norm_;
  int64_t parameters_;
  std::vector<OptimizedShard> shards_;
  Array counted_;
  Array loss_weight_;
  Array local_;
  Array report_;
  UpdateInputs inputs_;
  std::map<std::string, Table> tables_;
  std::unique_ptr<UpdateRule> adam_;
  std::unique_ptr<UpdateRule> muon_;  // if the job has it
};

}  // namespace titan
