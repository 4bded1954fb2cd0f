#include "parallelisms/pipeline_costs.h"

#include <algorithm>
#include <cmath>

#include "parallelisms/recompute.h"

namespace titan {

std::vector<StageCost> estimate_unit_costs(const JobConfig& config, const LlamaArgs& model) {
  // In multiply-adds per token. Attention is causal, with two products forward and five backward.
  const auto down_projection = static_cast<double>(model.dim * model.ffn_dim);
  const double linears =
      static_cast<double>(2 * model.dim * (model.n_heads + model.n_kv_heads) * model.head_dim) +
      3 * down_projection;
  const double attention =
      static_cast<double>(model.n_heads * model.head_dim) * static_cast<double>(config.training.seq_len + 1);
  const double forward = linears + attention;

  const auto ticks = [&](double products) {
    return std::max<int64_t>(1, std::llround(products / forward * kBlockForwardTicks));
  };
  std::vector<StageCost> units = {{}};  // the embedding only copies rows
  for (int64_t layer = 0; layer < model.n_layers; ++layer) {
    const Recomputation recomputation = recomputation_for(config, model.n_layers, layer);
    double repeated = 0;
    // No gradient needs a block's last product.
    if (recomputation == Recomputation::kFull) repeated = forward - down_projection;
    if (recomputation == Recomputation::kPerOp) repeated = (linears - down_projection) / 2;
    units.push_back({ticks(forward), ticks(linears + 2.5 * attention + repeated), ticks(linears)});
  }
  // The head makes both of its gradients during its forward pass.
  units.push_back({.forward = ticks(3 * static_cast<double>(model.dim * model.vocab_size))});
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
