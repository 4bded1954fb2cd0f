// How tensors are scaled into float8's range. The arithmetic is torchao's.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "torchtitan_cpp/config/job_config.h"
#include "torchtitan_cpp/graph/row_builder.h"

namespace titan {

enum class Float8Operand : uint8_t { kInput, kWeight, kGradOutput };
inline constexpr std::array kFloat8Operands = {Float8Operand::kInput, Float8Operand::kWeight,
                                               Float8Operand::kGradOutput};

// Names a tensor that has a scale: "attention.wq.input".
std::string scale_site(const std::string& module, Float8Operand operand);

// The kScale input that dequantises a weight which arrives in float8. Other kScale inputs are named by their
// site, and hold the largest amax of its history.
std::string inverse_scale_name(const std::string& module);

struct Float8Recipe {
  // A scale for each row along a product's inner dimension, rounded down to a power of two. Otherwise one per
  // tensor.
  bool rowwise = false;
  bool high_precision_weight_gradient = false;
  std::array<bool, kFloat8Operands.size()> delayed{};

  // Refuses options that contradict one another.
  static Float8Recipe from(const JobConfig::Float8& options);

  bool is_delayed(Float8Operand operand) const { return delayed.at(static_cast<size_t>(operand)); }
  bool any_delayed() const { return delayed != decltype(delayed){}; }
  DType dtype_of(Float8Operand operand) const;

  // The factor that takes `amax` to the top of the operand's type. Finite for an amax of zero.
  Expr scale_for(Expr amax, Float8Operand operand) const;
};

}  // namespace titan
