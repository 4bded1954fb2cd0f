// Clipping by the global norm, and Adam or AdamW, as tasks on each rank's shards. The host takes no part but
// to upload a few scalars beforehand.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "torchtitan_cpp/config/job_config.h"
#include "torchtitan_cpp/runtime/program_builder.h"

namespace titan {

struct OptimizedShard {
  std::string name;
  int64_t index = 0;  // among the whole model's parameters
  Array weight;
  Array gradient;
  bool decays = true;
  // What the update also makes of the new weight, which saves reading it again.
  std::optional<Array> bfloat16_copy;
  std::optional<Array> amax;  // the largest magnitude
};

// What a step found. All but `loss_share` is the same on every rank.
struct StepReport {
  float loss = 0;
  float gradient_norm = 0;
  // From the first step whose loss or norm is not finite on, no weight changes.
  bool halted = false;
  std::vector<float> squared_norms;  // of each parameter's gradient
  float loss_share = 0;              // what this rank's tokens add to `loss`
};

class Optimizer {
 public:
  using Scalars = std::array<float, 3>;

  // Adds the moments to the state, as <parameter>.exp_avg and <parameter>.exp_avg_sq. `counted` has a 0 or 1
  // for each of the model's parameters and then for the loss, so that the ranks holding copies count them
  // once.
  Optimizer(const JobConfig& config, std::vector<OptimizedShard> shards, const Array& counted,
            const Array& loss_weight, StateLayout& state);

  // Where a step adds up its tokens' losses.
  Array loss_sum() const { return local_.element(parameters_); }

  // Upload scalars_for() here before each step.
  const Array& scalars() const { return scalars_; }
  Scalars scalars_for(int64_t step, double learning_rate) const;

  // Download this after a step, for parse_report().
  const Array& report() const { return report_; }
  StepReport parse_report(std::span<const float> report) const;

  void emit_clip(ProgramBuilder& builder) const;
  void emit_update(ProgramBuilder& builder) const;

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

  JobConfig::Optimizer options_;
  double max_norm_;
  int64_t parameters_;
  std::vector<OptimizedShard> shards_;
  std::vector<std::array<Array, 2>> moments_;
  Array counted_;
  Array loss_weight_;
  Array local_;
  Array report_;
  Array scalars_;
};

}  // namespace titan
