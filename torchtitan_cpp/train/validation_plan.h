// The program that measures the loss of one held-out batch: the job's forward pass at the sizes of
// [validation]. It reads the weights and float8 scales of training, and writes nothing that training reads.
#pragma once

#include <map>
#include <string>

#include "parallelisms/round_builder.h"
#include "torchtitan_cpp/train/batch_buffer.h"

namespace titan {

class JobPlan;

class ValidationPlan {
 public:
  // Fills the places of missing samples. It has no embedding and no loss, so its activations are zero and
  // move no float8 scale.
  static constexpr int32_t kPadding = -1;

  // Adds its arrays to the state. `job` has its model and shards already, and outlives it.
  ValidationPlan(const JobPlan& job, const DeviceInfo& device, StateLayout& state);
  ValidationPlan(const ValidationPlan&) = delete;
  ValidationPlan& operator=(const ValidationPlan&) = delete;

  // The constants to upload, by their names in the state.
  const std::map<std::string, Table>& tables() const { return tables_; }

  const BatchBuffer& batch() const { return batch_; }

  // After the program, on every rank: the sum of the losses of all ranks' tokens.
  const Array& total() const { return total_; }

  // `carried` is as in Round, and `bind_training` gives the float8 scales.
  void emit(const FsdpPolicy& policy, StateLayout* carried, const StateBinder& bind_training,
            ProgramBuilder& builder) const;

 private:
  Region table(const std::string& name) const;

  const JobPlan& job_;
  Model model_;
  Pipeline pipeline_;
  ParallelModel parallel_;
  BatchBuffer batch_;
  Array own_sum_;  // stays 0 on ranks without the head
  Array total_;
  std::map<std::string, Table> tables_;
};

}  // namespace titan
