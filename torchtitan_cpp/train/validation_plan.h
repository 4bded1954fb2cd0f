// The program that measures the loss of one held-out batch: the job's forward pass at the sizes of
// [validation]. It reads the weights and float8 scales of training, and writes nothing that training reads.
#pragma once

#include "torchtitan_cpp/train/loss_sums.h"

namespace titan {

class ValidationPlan {
 public:
  // Adds its arrays to the state. The arguments outlive it.
  ValidationPlan(const RankModel& trained, const RankSetting& setting, StateLayout& state);

  const RankModel& model() const { return model_; }

  // After the program, on every rank: the sums of the losses of all ranks' tokens, by group.
  const Array& totals() const { return sums_.total(); }

  // `persistent` is as in Round, and `bind_training` gives the float8 scales.
  void emit(StateLayout* persistent, bool first_step, const StateBinder& bind_training,
            ProgramBuilder& builder);

 private:
  RankModel model_;
  Array ungrouped_;  // where the plain sum goes if there are groups
  LossSums sums_;
};

}  // namespace titan
