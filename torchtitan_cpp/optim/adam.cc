#include "torchtitan_cpp/optim/adam.h"

#include <algorithm>
#include <limits>

namespace titan {
namespace {

bool is_decayed(ParameterKind kind, const JobConfig::Optimizer& options) {
  using enum ParameterKind;
  return std::ranges::none_of(options.no_weight_decay, [&](const std::string& exempt) {
    if (exempt == "norms") return kind == kNormWeight || kind == kNormBias;
    return exempt == "biases" ? kind == kBias || kind == kNormBias : kind == kEmbedding;
  });
}

}  // namespace

void Adam::emit(const OptimizedShard& shard, const Array& gradient, ProgramBuilder& builder) {
  const Array& means = shard.slots.at(0);
  const Array& variances = shard.slots.at(1);
  UpdateKernel k(inputs_, shard, {shard.weight, gradient, means, variances});
  Expr weight = k[shard.weight];
  Expr g = k.clipped(gradient);
  if (is_decayed(shard.parameter.kind, options_)) {
    if (options_.name == "Adam") {
      g = g + weight * static_cast<float>(options_.weight_decay);
    } else {
      weight = weight * k[StepScalar::kDecayFactor];
    }
  }
  const Expr mean = k[means] + (g - k[means]) * static_cast<float>(1 - options_.beta1);
  const Expr variance =
      k[variances] * static_cast<float>(options_.beta2) + g * g * static_cast<float>(1 - options_.beta2);
  const Expr spread = sqrt(variance) * k[StepScalar::kVarianceCorrection] + static_cast<float>(options_.eps);
  // With an epsilon of 0 the zeros that pad a shard would otherwise become NaN.
  k.update_weight(weight -
                  k[StepScalar::kCorrectedRate] * (mean / max(spread, std::numeric_limits<float>::min())));
  k.update(means, mean);
  k.update(variances, variance);
  k.emit("adam", builder);
}

}  // namespace titan
