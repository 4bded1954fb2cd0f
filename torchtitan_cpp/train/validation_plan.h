// The program that measures the loss of one held-out batch: the job's forward pass at the sizes of
// [validation]. It reads the weights and float8 scales of training, and writes nothing that training reads.
#pragma once

#include "torchtitan_cpp/train/rank_model.h"

namespace titan {

class ValidationPlan {
 public:
  // Adds its arrays to the state. The arguments outlive it.
  ValidationPlan(const RankModel& trained, const RankSetting& setting, StateLayout& state);

  const RankModel& model() const { return model_; }

  // After the program, on every rank: the sum of the losses of all ranks' tokens.
  const Array& total() const { return total_; }

  // `carried` is as in Round, and `bind_training` gives the float8 scales.
  void emit(StateLayout* carried, const StateBinder& bind_training, ProgramBuilder& builder);

 private:
  RankModel model_;
  Array counts_loss_;  // 0 on the ranks that have a copy of another's loss
  Array own_sum_;      // stays 0 on ranks without the head
  Array total_;
};

}  // namespace titan
