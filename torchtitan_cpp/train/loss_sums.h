// Sums of losses, which each rank adds up over its tokens, and then all ranks together.
#pragma once

#include "torchtitan_cpp/train/rank_model.h"

namespace titan {

class LossSums {
 public:
  // Adds its arrays to the state, under names that start with `name`.
  LossSums(const std::string& name, int64_t count, RankModel& model, const DeviceMesh& mesh,
           StateLayout& state);

  const Array& own() const { return own_; }  // stays 0 on ranks without the head
  const Array& total() const { return total_; }

  void emit_total(ProgramBuilder& builder) const;

 private:
  Array counts_here_;  // 0 on the ranks that have a copy of another's loss
  Array own_;
  Array total_;
};

}  // namespace titan
