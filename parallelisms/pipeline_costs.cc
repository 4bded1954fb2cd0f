#include "parallelisms/pipeline_costs.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "parallelisms/recompute.h"
#include "torchtitan_cpp/graph/differentiate.h"
#include "torchtitan_cpp/models/costs.h"

namespace titan {
namespace {

using PhaseFlops = std::array<double, kPhaseCount>;

PhaseFlops flops_by_phase(Graph graph, Recomputation recomputation) {
  differentiate(graph);
  apply_recomputation(graph, recomputation);
  split_weight_gradients(graph);
  PhaseFlops flops{};
  for (const Node& node : graph.nodes) {
    if (const auto* spec = std::get_if<KernelSpec>(&node.work))
      flops.at(static_cast<size_t>(node.phase)) += flops_of(*spec);
  }
  return flops;
}

}  // namespace

std::vector<StageCost> estimate_unit_costs(const JobConfig& config, const ModelArgs& model) {
  const auto like = [&](int64_t layer) {
    return build_model(with_blocks_like(model, layer, 1), {.seq_len = config.training.seq_len});
  };
  const Model first = like(0);
  const double tick = flops_by_phase(first.units[1].graph, Recomputation::kNone)[0] / kBlockForwardTicks;
  const auto ticks = [&](double flops) { return std::max<int64_t>(1, std::llround(flops / tick)); };

  std::vector<StageCost> units = {{}};  // the embedding only copies rows
  std::map<std::pair<std::string, Recomputation>, StageCost> known;
  for (int64_t layer = 0; layer < model.n_layers; ++layer) {
    const Recomputation recomputation = recomputation_for(config, model.n_layers, layer);
    const auto [cost, is_new] = known.try_emplace({model.layer_type(layer), recomputation});
    if (is_new) {
      const auto [forward, backward, weights] = flops_by_phase(like(layer).units[1].graph, recomputation);
      cost->second = {ticks(forward), ticks(backward), ticks(weights)};
    }
    units.push_back(cost->second);
  }
  // The head makes both of its gradients during its forward pass.
  const auto [forward, backward, weights] = flops_by_phase(first.units.back().graph, Recomputation::kNone);
  units.push_back({.forward = ticks(forward + backward + weights)});
  return units;
}

std::vector<StageCost> sum_by_stage(const std::vector<StageCost>& units,
                                    const std::vector<int>& stage_starts) {
  std::vector<StageCost> stages(stage_starts.size() - 1, {0, 0, 0});
  for (size_t stage = 0; stage < stages.size(); ++stage) {
    for (int position = stage_starts[stage]; position < stage_starts[stage + 1]; ++position) {
      stages[stage].forward += units[position].forward;
      stages[stage].input_gradient += units[position].input_gradient;
      stages[stage].weight_gradient += units[position].weight_gradient;
    }
  }
  return stages;
}

}  // namespace titan
