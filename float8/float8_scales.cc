#include "float8/float8_scales.h"

namespace titan {
namespace {

void column_max(ProgramBuilder& builder, const Array& from, const Array& to) {
  builder.rows("column_max", {from}, {to}, [](RowBuilder& b) { b.reduce_rows(b.input(0), Reduction::kMax); });
}

}  // namespace

Float8Scales::Float8Scales(const Float8Recipe& recipe, const std::vector<std::string>& linears,
                           int64_t microbatches, StateLayout& state)
    : recipe_(recipe), delayed_(recipe.any_delayed() && !linears.empty()) {
  for (const std::string& module : linears) {
    scales_[inverse_scale_name(module)] = state.add(inverse_scale_name(module), {});
    for (const Float8Operand operand : kFloat8Operands)
      sites_.emplace(scale_site(module, operand), std::ssize(sites_));
  }
  const int64_t sites = std::ssize(sites_);
  if (sites > 0) weight_amaxes_ = state.add("float8.weight_amax", {1, sites});
  if (!delayed_) return;
  observations_ = state.add("float8.observed_amax", {microbatches, sites});
  step_amax_ = state.add("float8.step_amax", {1, sites});
  history_ = state.add(kHistory, {kHistorySteps, sites});
  window_amax_ = state.add("float8.window_amax", {1, sites});
  for (const auto& [site, index] : sites_) scales_[site] = window_amax_.element(index);
}

Array Float8Scales::observation(const std::string& site, int64_t microbatch) const {
  return observations_.rows(microbatch, 1).element(sites_.at(site));
}

void Float8Scales::emit_collect(ProgramBuilder& builder) const {
  if (!delayed_) return;
  builder.set_label("float8 amaxes");
  const Array round = builder.temporary(step_amax_.shape);
  column_max(builder, observations_, round);
  builder.rows("max_into", {step_amax_, round}, {step_amax_},
               [](RowBuilder& b) { b.store(max(b.input(0), b.input(1)), DType::kFloat32); });
}

void Float8Scales::emit_sync_amax_history(ProgramBuilder& builder, const Array& halted) const {
  if (!delayed_) return;
  builder.set_label("float8 history");
  builder.all_reduce(Channel::kWorld, {step_amax_}, Reduction::kMax);
  const Array next = builder.temporary(history_.shape);
  builder.convert(step_amax_, next.rows(0, 1));
  builder.convert(history_.rows(0, kHistorySteps - 1), next.rows(1, kHistorySteps - 1));
  builder.rows("unless_halted", {halted, history_, next}, {history_},
               [](RowBuilder& b) { b.store(select(b.input(0), b.input(1), b.input(2)), DType::kFloat32); });
  builder.zero(step_amax_);
}

std::optional<Array> Float8Scales::weight_amax(const std::string& module) const {
  if (recipe_.is_delayed(Float8Operand::kWeight)) return std::nullopt;
  return weight_amaxes_.element(sites_.at(scale_site(module, Float8Operand::kWeight)));
}

void Float8Scales::emit_weight_amaxes(ProgramBuilder& builder,
                                      const std::vector<std::vector<Float8Weight>>& units,
                                      bool first_step) const {
  if (!first_step && recipe_.is_delayed(Float8Operand::kWeight)) return;
  builder.set_label("float8 weights");
  for (const auto& unit : units) {
    for (const Float8Weight& weight : unit) {
      builder.rows("weight_amax", {weight.master}, {weight_amaxes_.element(weight_site(weight))},
                   [](RowBuilder& b) { b.reduce_all(abs(b.input(0)), Reduction::kMax); });
    }
  }
}

void Float8Scales::emit_refresh(ProgramBuilder& builder, const std::vector<std::vector<Float8Weight>>& units,
                                const WeightCastOptions& options) const {
  builder.set_label("float8 weights");
  if (delayed_) column_max(builder, history_, window_amax_);
  if (units.empty()) return;
  if (options.first_step || !recipe_.is_delayed(Float8Operand::kWeight)) {
    emit_dynamic_casts(builder, units, options);
    return;
  }
  for (const auto& unit : units) {
    for (const Float8Weight& weight : unit)
      emit_cast(builder, weight, window_amax_.element(weight_site(weight)), options.dtype);
  }
}

int64_t Float8Scales::weight_site(const Float8Weight& weight) const {
  return sites_.at(scale_site(weight.module, Float8Operand::kWeight));
}

void Float8Scales::emit_dynamic_casts(ProgramBuilder& builder,
                                      const std::vector<std::vector<Float8Weight>>& units,
                                      const WeightCastOptions& options) const {
  // A copy, or this step's amaxes from other pipeline stages would enter the next step's all-reduce.
  const Array amaxes = builder.temporary(weight_amaxes_.shape);
  builder.convert(weight_amaxes_, amaxes);
  for (const auto& unit : units) {
    if (options.precompute) break;
    std::vector<Array> found;
    found.reserve(unit.size());
    for (const Float8Weight& weight : unit) found.push_back(amaxes.element(weight_site(weight)));
    builder.all_reduce(Channel::kGather, found, Reduction::kMax);
    builder.all_reduce(Channel::kTensor, found, Reduction::kMax);
  }
  if (options.precompute &&
      builder.catalog().ranks(Channel::kGather) * builder.catalog().ranks(Channel::kTensor) > 1) {
    builder.all_reduce(Channel::kWorld, {amaxes}, Reduction::kMax);
  }
  for (const auto& unit : units) {
    for (const Float8Weight& weight : unit)
      emit_cast(builder, weight, amaxes.element(weight_site(weight)), options.dtype);
  }
}

// Under delayed scaling the same pass observes the amax, which joins the history when the coming step ends.
void Float8Scales::emit_cast(ProgramBuilder& builder, const Float8Weight& weight, const Array& amax,
                             DType dtype) const {
  const bool observes = recipe_.is_delayed(Float8Operand::kWeight);
  std::vector<Array> outputs = {weight.bytes, scale(inverse_scale_name(weight.module))};
  if (observes) outputs.push_back(observations_.element(weight_site(weight)));
  builder.rows("weight_to_float8", {weight.master, amax}, outputs, [&](RowBuilder& b) {
    const Expr rounded = round_to(dtype, b.input(0));
    // Rounding keeps order, so this is the amax of the rounded weights.
    const Expr factor = recipe_.scale_for(round_to(dtype, b.input(1)), Float8Operand::kWeight);
    b.store(rounded * factor, weight.bytes.shape.dtype);
    b.store(1 / factor, DType::kFloat32);
    if (observes) b.reduce_all(abs(rounded), Reduction::kMax);
  });
}

}  // namespace titan
