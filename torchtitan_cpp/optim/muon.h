// Muon, with the arithmetic of torch.optim.Muon: Nesterov momentum, orthogonalised, and scaled to the size of
// AdamW's updates ("match_rms_adamw"), so that the two share a rate and a decay.
#pragma once

#include <map>
#include <tuple>

#include "torchtitan_cpp/config/job_config.h"
#include "torchtitan_cpp/optim/orthogonalize.h"
#include "torchtitan_cpp/optim/update_rule.h"

namespace titan {

class Muon final : public UpdateRule {
 public:
  // The matrices of the blocks, each expert's on its own, and their adapters.
  static bool applies_to(const Parameter& parameter) { return parameter.layer && !parameter.is_vector(); }

  // `shards` are all of this rank's. `inputs` outlives it.
  Muon(const JobConfig& config, const UpdateInputs& inputs, const std::vector<OptimizedShard>& shards,
       CopyCoordinates place);

  std::vector<std::string> slots() const override { return {".momentum_buffer"}; }
  void emit(const OptimizedShard& shard, const Array& gradient, ProgramBuilder& builder) override;

 private:
  // The shards that are cut alike. They wait until they fill a group.
  struct Queue {
    int64_t total = 0;
    int64_t done = 0;  // in this program
    std::optional<MatrixGroup> group;
    std::vector<const OptimizedShard*> members;
  };

  Queue& queue_of(const OptimizedShard& shard);
  void emit_weight(const OptimizedShard& shard, const Array& direction, ProgramBuilder& builder) const;

  double momentum_;
  DType dtype_;  // of the iteration
  const UpdateInputs& inputs_;
  CopyCoordinates place_;
  std::map<std::tuple<int64_t, int64_t, Placement, int64_t>, Queue> queues_;
};

}  // namespace titan
