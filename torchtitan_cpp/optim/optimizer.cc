#include "torchtitan_cpp/optim/optimizer.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "torchtitan_cpp/optim/adam.h"
#include "torchtitan_cpp/optim/muon.h"

namespace titan {
namespace {

constexpr float kClipEpsilon = 1e-6F;  // PyTorch's

Expr is_finite(Expr x) { return less(abs(x), std::numeric_limits<float>::infinity()); }

}  // namespace

DType state_dtype(const JobConfig& config) {
  return dtype_named(config.optimizer.state_dtype.value_or(config.training.dtype));
}

Optimizer::Optimizer(const JobConfig& config, std::vector<OptimizedShard> shards, const Array& counted,
                     const Array& loss_weight, CopyCoordinates place, StateLayout& state)
    : options_(config.optimizer),
      max_norm_(config.training.max_norm),
      parameters_(counted.shape.cols - 1),
      shards_(std::move(shards)),
      counted_(counted),
      loss_weight_(loss_weight),
      local_(state.add("optimizer.local_sums", counted.shape)),
      report_(state.add("optimizer.report", {1, parameters_ + kFieldCount})),
      inputs_{.scalars = state.add("optimizer.scalars", {1, kStepScalarCount}), .halted = field(kHalted)},
      adam_(std::make_unique<Adam>(options_, inputs_)) {
  if (std::isfinite(max_norm_)) inputs_.clip_factor = field(kClipFactor);
  if (options_.name == "Muon") muon_ = std::make_unique<Muon>(config, inputs_, shards_, place);
  for (OptimizedShard& shard : shards_) {
    const Matrix shape{shard.weight.shape.rows, shard.weight.shape.cols, state_dtype(config)};
    for (const std::string& name : slots_of(shard.parameter))
      shard.slots.push_back(
          state.add(name, shape, MemoryKind::kOptimizerState, config.training.enable_cpu_offload));
  }
  if (std::ranges::any_of(shards_, rounds_stochastically)) add_noise_tables(config.debug.seed, state);
}

void Optimizer::add_noise_tables(int64_t seed, StateLayout& state) {
  constexpr int kExactBits = std::numeric_limits<float>::digits;
  std::vector<double> keys(parameters_);
  int64_t longest = 0;
  for (const OptimizedShard& shard : shards_) {
    const Parameter& parameter = shard.parameter;
    keys[shard.index] = static_cast<double>(random_key(seed, parameter.name) >> (64 - kExactBits));
    longest = std::max({longest, parameter.rows, parameter.cols});
  }
  const auto add = [&](const std::string& name, const Table& table) {
    return state.add(name, (tables_[name] = table).shape);
  };
  inputs_.keys =
      add("optimizer.keys", {{1, parameters_}, [keys](int64_t, int64_t col) { return keys[col]; }});
  // A shard starts inside its parameter, but its padding may reach beyond.
  inputs_.indices = add("optimizer.indices",
                        {{1, 2 * longest}, [](int64_t, int64_t col) { return static_cast<double>(col); }});
}

UpdateRule& Optimizer::rule_for(const Parameter& parameter) const {
  return muon_ && Muon::applies_to(parameter) ? *muon_ : *adam_;
}

std::vector<std::string> Optimizer::slots_of(const Parameter& parameter) const {
  std::vector<std::string> names = rule_for(parameter).slots();
  for (std::string& name : names) name.insert(0, parameter.name);
  return names;
}

Optimizer::Scalars Optimizer::scalars_for(int64_t step, int64_t updates, double learning_rate) const {
  Scalars values{};
  const auto set = [&](StepScalar scalar, double value) {
    values.at(static_cast<size_t>(scalar)) = static_cast<float>(value);
  };
  const auto count = static_cast<double>(updates);
  set(StepScalar::kStep, static_cast<double>(step));
  set(StepScalar::kRate, learning_rate);
  set(StepScalar::kCorrectedRate, learning_rate / (1 - std::pow(options_.beta1, count)));
  set(StepScalar::kVarianceCorrection, 1 / std::sqrt(1 - std::pow(options_.beta2, count)));
  set(StepScalar::kDecayFactor, 1 - learning_rate * options_.weight_decay);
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

bool Optimizer::is_measured_early(const OptimizedShard& shard) const {
  return options_.early_step_in_backward || shard.gradient.region.on_host;
}

void Optimizer::emit_measure(const OptimizedShard& shard, const Array& gradient,
                             ProgramBuilder& builder) const {
  builder.rows("sum_of_squares", {gradient}, {local_.element(shard.index)},
               [](RowBuilder& b) { b.reduce_all(b.input(0) * b.input(0), Reduction::kSum); });
}

void Optimizer::take_gradient(int64_t parameter, const Array& gradient, ProgramBuilder& builder) {
  const OptimizedShard& shard = *std::ranges::find(shards_, parameter, &OptimizedShard::index);
  if (!is_measured_early(shard)) return;
  builder.set_label(options_.early_step_in_backward ? "optimizer" : "gradient norm");
  emit_measure(shard, gradient, builder);
  if (options_.early_step_in_backward) rule_for(shard.parameter).emit(shard, gradient, builder);
}

void Optimizer::emit_clip(ProgramBuilder& builder) const {
  builder.set_label("gradient norm");
  for (const OptimizedShard& shard : shards_) {
    if (!is_measured_early(shard)) emit_measure(shard, shard.gradient, builder);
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

void Optimizer::emit_update(ProgramBuilder& builder) {
  if (options_.early_step_in_backward) return;
  builder.set_label("optimizer");
  for (const OptimizedShard& shard : shards_) rule_for(shard.parameter).emit(shard, shard.gradient, builder);
}

}  // namespace titan
