#include "torchtitan_cpp/train/routing_sums.h"

#include <algorithm>
#include <numeric>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/graph/differentiate.h"

namespace titan {

RoutingSums::RoutingSums(RankModel& model, const JobConfig& config, int64_t sequences, StateLayout& state)
    : experts_(model.model().args.n_experts),
      layers_(model.model().args.expert_layers()),
      terms_(static_cast<double>(sequences * std::ssize(layers_))),
      own_(state.add("routing.own", {1, kFirstLoad + std::ssize(layers_) * experts_})),
      total_(state.add("routing.total", own_.shape)) {
  model.add_table(
      kAuxLossWeight,
      constant_table(config.moe.aux_loss_weight.value_or(model.model().args.aux_loss_coef) / terms_));
}

Binding RoutingSums::bind(Role role, const std::string& name) const {
  if (role == Role::kAuxLoss) return {own_.element(kAuxLossSum).region, true};
  if (name.ends_with(kOverflow)) return {own_.element(kOverflows).region, true};
  const auto layer = std::ranges::find(
      layers_, name, [](int each) { return fmt::format("layers.{}.{}", each, kExpertLoad); });
  check(layer != layers_.end(), "training has no {}", name);
  return {own_.elements(kFirstLoad + (layer - layers_.begin()) * experts_, experts_).region, true};
}

void RoutingSums::emit_total(const Array& halted, ProgramBuilder& builder) const {
  builder.set_label("routing");
  builder.convert(own_, total_);
  builder.zero(own_);
  builder.all_reduce(Channel::kWorld, {total_}, Reduction::kSum);
  builder.rows("halt_on_overflow", {total_.element(kOverflows), halted}, {halted},
               [](RowBuilder& b) { b.store(select(b.input(0), 1, b.input(1)), DType::kFloat32); });
}

RoutingReport RoutingSums::parse(std::span<const float> total) const {
  RoutingReport report{.aux_loss = total[kAuxLossSum] / terms_, .overflowed = total[kOverflows] != 0};
  for (int64_t i = 0; i < std::ssize(layers_); ++i) {
    const std::span<const float> loads = total.subspan(kFirstLoad + i * experts_, experts_);
    report.imbalance[layers_[i]] = std::ranges::max(loads) * static_cast<double>(experts_) /
                                   std::accumulate(loads.begin(), loads.end(), 0.0);
  }
  return report;
}

}  // namespace titan
