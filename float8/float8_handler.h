// Decides which linears train in float8, and swaps them.
#pragma once

#include <string>
#include <vector>

#include "float8/recipe.h"
#include "torchtitan_cpp/device/device.h"
#include "torchtitan_cpp/models/model.h"

namespace titan {

class Float8Handler {
 public:
  // Refuses a GPU without float8, unless float8.emulate is on.
  Float8Handler(const JobConfig& config, const DeviceInfo& device);

  // Swaps every linear but those that float8.filter_fqns names, those whose sizes are no multiples of 16,
  // and the head's unless float8.include_output is on. Does nothing unless float8 is enabled.
  void convert_to_float8_training(Model& model);

  const Float8Recipe& recipe() const { return recipe_; }

  // The swapped linears of the whole model: "layers.0.attention.wq".
  const std::vector<std::string>& linears() const { return linears_; }

  // What was done, for the log.
  std::vector<std::string> notes() const;

 private:
  bool should_swap(const std::string& name, const Matrix& weight, UnitKind unit);

  JobConfig::Float8 options_;
  Float8Recipe recipe_;
  bool widens_;
  std::vector<std::string> linears_;
  std::vector<std::string> unaligned_;
  std::vector<std::string> unused_filters_;
};

}  // namespace titan
