// Adam and AdamW, with PyTorch's arithmetic.
#pragma once

#include "torchtitan_cpp/config/job_config.h"
#include "torchtitan_cpp/optim/update_rule.h"

namespace titan {

class Adam final : public UpdateRule {
 public:
  // The arguments outlive it.
  Adam(const JobConfig::Optimizer& options, const UpdateInputs& inputs)
      : options_(options), inputs_(inputs) {}

  std::vector<std::string> slots() const override { return {".exp_avg", ".exp_avg_sq"}; }
  void emit(const OptimizedShard& shard, const Array& gradient, ProgramBuilder& builder) override;

 private:
  const JobConfig::Optimizer& options_;
  const UpdateInputs& inputs_;
};

}  // namespace titan
