#include "torchtitan_cpp/optim/optimizer.h"

#include <cmath>
#include <limits>

namespace titan {
namespace {

constexpr float kClipEpsilon = 1e-6F;  // PyTorch's

enum Scalar : uint8_t { kStepSize, kVarianceCorrection, kWeightDecayFactor };

Expr is_finite(Expr x) { return less(abs(x), std::numeric_limits<float>::infinity()); }

// The amax of a single row is a row reduction, beside which nothing may be updated in place.
bool fuses_amax(const OptimizedShard& shard) { return shard.amax && shard.weight.shape.rows > 1; }

void adam(RowBuilder& b, const JobConfig::Optimizer& options, const OptimizedShard& shard) {
  enum Input : uint8_t { kWeight, kGradient, kMean, kVariance, kClipFactor, kHalted, kFirstScalar };
  const auto scalar = [&](Scalar which) { return b.input(int{kFirstScalar} + int{which}); };
  Expr weight = b.input(kWeight);
  Expr gradient = b.input(kGradient) * b.input(kClipFactor);
  if (shard.decays && options.name == "AdamW") {
    weight = weight * scalar(kWeightDecayFactor);
  } else if (shard.decays) {
    gradient = gradient + weight * static_cast<float>(options.weight_decay);
  }
  const Expr mean = b.input(kMean) + (gradient - b.input(kMean)) * static_cast<float>(1 - options.beta1);
  const Expr variance = b.input(kVariance) * static_cast<float>(options.beta2) +
                        gradient * gradient * static_cast<float>(1 - options.beta2);
  const Expr spread = sqrt(variance) * scalar(kVarianceCorrection) + static_cast<float>(options.eps);
  // With an epsilon of 0 the zeros that pad a shard would otherwise become NaN.
  weight = weight - scalar(kStepSize) * (mean / max(spread, std::numeric_limits<float>::min()));
  const auto store_unless_halted = [&](Input before, Expr after) {
    const Expr kept = select(b.input(kHalted), b.input(before), after);
    b.store(kept, DType::kFloat32);
    return kept;
  };
  weight = store_unless_halted(kWeight, weight);
  store_unless_halted(kMean, mean);
  store_unless_halted(kVariance, variance);
  if (shard.bfloat16_copy) b.store(weight, DType::kBFloat16);
  if (fuses_amax(shard)) b.reduce_all(abs(weight), Reduction::kMax);
}

}  // namespace

Optimizer::Optimizer(const JobConfig& config, std::vector<OptimizedShard> shards, const Array& counted,
                     const Array& loss_weight, StateLayout& state)
    : options_(config.optimizer),
      max_norm_(config.training.max_norm),
      parameters_(counted.shape.cols - 1),
      shards_(std::move(shards)),
      counted_(counted),
      loss_weight_(loss_weight),
      local_(state.add("optimizer.local_sums", counted.shape)),
      report_(state.add("optimizer.report", {1, parameters_ + kFieldCount})),
      scalars_(state.add("optimizer.scalars", {1, std::tuple_size_v<Scalars>})) {
  for (const OptimizedShard& shard : shards_) {
    moments_.push_back(
        {state.add(shard.name + ".exp_avg", shard.weight.shape, MemoryKind::kOptimizerState),
         state.add(shard.name + ".exp_avg_sq", shard.weight.shape, MemoryKind::kOptimizerState)});
  }
}

Optimizer::Scalars Optimizer::scalars_for(int64_t step, double learning_rate) const {
  const auto steps = static_cast<double>(step);
  Scalars values{};
  values[kStepSize] = static_cast<float>(learning_rate / (1 - std::pow(options_.beta1, steps)));
  values[kVarianceCorrection] = static_cast<float>(1 / std::sqrt(1 - std::pow(options_.beta2, steps)));
  values[kWeightDecayFactor] = static_cast<float>(1 - learning_rate * options_.weight_decay);
  return values;
}

StepReport Optimizer::parse_report(std::span<const float> report) const {
  const std::span<const float> fields = report.subspan(parameters_);
  return {fields[kLoss],
          fields[kNorm],
          fields[kHalted] != 0,
          {report.begin(), report.begin() + parameters_},
          fields[kLossShare]};
}

void Optimizer::emit_clip(ProgramBuilder& builder) const {
  builder.set_label("gradient norm");
  for (const OptimizedShard& shard : shards_) {
    builder.rows("sum_of_squares", {shard.gradient}, {local_.element(shard.index)},
                 [](RowBuilder& b) { b.reduce_all(b.input(0) * b.input(0), Reduction::kSum); });
  }
  const Array sums = report_.elements(0, parameters_ + 1);
  builder.rows("count_once", {local_, counted_}, {sums},
               [](RowBuilder& b) { b.store(select(b.input(1), b.input(0), 0), DType::kFloat32); });
  builder.all_reduce(Channel::kWorld, {sums}, Reduction::kSum);
  builder.rows("gradient_norm", {report_.elements(0, parameters_)}, {field(kNorm)},
               [](RowBuilder& b) { b.store(sqrt(row_sum(b.input(0))), DType::kFloat32); });
  builder.rows("clip_factor", {field(kLossSum), loss_weight_, field(kNorm), field(kHalted), loss_sum()},
               {field(kLoss), field(kClipFactor), field(kHalted), field(kLossShare)}, [this](RowBuilder& b) {
                 const Expr loss = b.input(0) * b.input(1);
                 const Expr norm = b.input(2);
                 b.store(loss, DType::kFloat32);
                 b.store(min(static_cast<float>(max_norm_) / (norm + kClipEpsilon), 1), DType::kFloat32);
                 b.store(select(is_finite(loss) * is_finite(norm), b.input(3), 1), DType::kFloat32);
                 b.store(b.input(4) * b.input(1), DType::kFloat32);
               });
}

void Optimizer::emit_update(ProgramBuilder& builder) const {
  builder.set_label("optimizer");
  for (size_t i = 0; i < shards_.size(); ++i) {
    const OptimizedShard& shard = shards_[i];
    const auto& [mean, variance] = moments_[i];
    std::vector<Array> outputs = {shard.weight, mean, variance};
    if (shard.bfloat16_copy) outputs.push_back(*shard.bfloat16_copy);
    if (shard.amax && fuses_amax(shard)) outputs.push_back(*shard.amax);
    builder.rows("adam",
                 {shard.weight, shard.gradient, mean, variance, field(kClipFactor), field(kHalted),
                  scalars_.element(kStepSize), scalars_.element(kVarianceCorrection),
                  scalars_.element(kWeightDecayFactor)},
                 outputs, [&](RowBuilder& b) { adam(b, options_, shard); });
    if (!shard.amax || fuses_amax(shard)) continue;
    builder.rows("weight_amax", {shard.weight}, {*shard.amax},
                 [](RowBuilder& b) { b.reduce_all(abs(b.input(0)), Reduction::kMax); });
  }
}

}  // namespace titan
