#include "torchtitan_cpp/models/costs.h"

#include <algorithm>

namespace titan {
namespace {

UnitTotals add_up(const ModelArgs& args, int64_t seq_len,
                  const std::function<double(const Model&, const Unit&)>& measure) {
  UnitTotals sums;
  for (const auto& [layer, count] : block_groups(args)) {
    const Model model = build_model(with_blocks_like(args, layer, 1), {.seq_len = seq_len});
    sums.embedding = measure(model, model.units[0]);
    sums.blocks += static_cast<double>(count) * measure(model, model.units[1]);
    sums.head = measure(model, model.units[2]);
  }
  return sums;
}

}  // namespace

ModelArgs with_blocks_like(ModelArgs args, int64_t layer, int64_t count) {
  if (!args.layer_types.empty()) args.layer_types.assign(count, args.layer_type(layer));
  args.n_layers = count;
  return args;
}

std::vector<BlockGroup> block_groups(const ModelArgs& args) {
  std::vector<BlockGroup> groups;
  for (int64_t layer = 0; layer < args.n_layers; ++layer) {
    auto group = std::ranges::find(groups, args.layer_type(layer),
                                   [&](const BlockGroup& each) { return args.layer_type(each.first_layer); });
    if (group == groups.end()) group = groups.insert(group, {layer, 0});
    ++group->count;
  }
  return groups;
}

UnitTotals count_parameters(const ModelArgs& args) {
  return add_up(args, 1, [](const Model& model, const Unit& unit) {
    double count = 0;
    for (const Port& port : unit.graph.inputs) {
      if (port.role != Role::kParameter) continue;
      const Parameter& parameter = model.parameter(unit.prefix, port.name);
      if (!parameter.tied || unit.kind == UnitKind::kEmbedding)
        count += static_cast<double>(parameter.rows) * static_cast<double>(parameter.cols);
    }
    return count;
  });
}

// The backward pass counts as twice the forward one.
double flops_per_token(const ModelArgs& args, int64_t seq_len) {
  const auto [embedding, blocks, head] = add_up(args, seq_len, [&](const Model& /*model*/, const Unit& unit) {
    double flops = 0;
    for (const Node& node : unit.graph.nodes) {
      const auto* spec = std::get_if<KernelSpec>(&node.work);
      if (spec != nullptr && product_of(*spec) != nullptr && !node.module.empty())
        flops += flops_of(*spec) / static_cast<double>(seq_len);
      if (const auto* s = kernel_as<AttentionSpec>(node.work))
        flops += static_cast<double>(4 * s->heads * s->head_dim * (s->window > 0 ? s->window : s->kv_len));
    }
    return flops;
  });
  return 3 * (embedding + blocks + head);
}

double flops_per_token(const Model& model) {
  double flops = flops_per_token(model.args, model.microbatch.seq_len);
  for (const Parameter& parameter : model.parameters) {
    const int64_t used = parameter.is_experts() ? model.args.experts_per_token : 1;
    const auto product = static_cast<double>(2 * used * parameter.rows_each() * parameter.cols);
    if (parameter.kind == ParameterKind::kAdapter) flops += 3 * product;
    if (parameter.frozen &&
        (parameter.tied || !(parameter.is_vector() || parameter.kind == ParameterKind::kEmbedding)))
      flops -= product;
  }
  return flops;
}

}  // namespace titan
