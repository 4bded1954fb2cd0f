// What the routers did in a step: each rank adds it up over its tokens, and then all ranks together.
#pragma once

#include <span>

#include "torchtitan_cpp/train/rank_model.h"

namespace titan {

struct RoutingReport {
  double aux_loss = 0;              // before its weight
  std::map<int, double> imbalance;  // by layer: the busiest expert's tokens over the mean
  bool overflowed = false;
};

class RoutingSums {
 public:
  // Adds to the state its arrays, and the weight of the balance loss. `sequences` are those of the global
  // batch.
  RoutingSums(RankModel& model, const JobConfig& config, int64_t sequences, StateLayout& state);

  // For a kAuxLoss or kStatistic output, by its name within the model.
  Binding bind(Role role, const std::string& name) const;

  // After the step's rounds. An overflow on any rank sets `halted` on all.
  void emit_total(const Array& halted, ProgramBuilder& builder) const;

  // Download this after a step, for parse().
  const Array& total() const { return total_; }
  RoutingReport parse(std::span<const float> total) const;

 private:
  enum Field : uint8_t { kAuxLossSum, kOverflows, kFirstLoad };

  int64_t experts_;
  std::vector<int> layers_;  // that have experts
  double terms_;             // of the balance loss
  Array own_;
  Array total_;
};

}  // namespace titan
