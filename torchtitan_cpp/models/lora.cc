#include "torchtitan_cpp/models/lora.h"

#include <algorithm>
#include <cmath>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/graph/ops/matmul.h"
#include "torchtitan_cpp/graph/ops/pointwise.h"
#include "torchtitan_cpp/graph/rewrite.h"
#include "torchtitan_cpp/models/module_names.h"

namespace titan {
namespace {

std::string hf_module(const Parameter& weight) { return weight.hf.name.substr(0, weight.hf.name.rfind('.')); }

Parameter factor_of(const Parameter& weight, const char* which) {
  return {.name = fmt::format("{}.{}.weight", weight.module, which),
          .module = fmt::format("{}.{}", weight.module, which),
          .kind = ParameterKind::kAdapter,
          .layer = weight.layer,
          .hf = {.name = fmt::format("base_model.model.{}.{}.weight", hf_module(weight), which)}};
}

// The factor that shares the weight's split side is split with it, so only the narrow product between the two
// travels under tensor parallelism. A has the variance of PEFT's.
Adapter adapter_of(const Parameter& weight, int64_t rank) {
  Adapter adapter{factor_of(weight, "lora_A"), factor_of(weight, "lora_B")};
  auto& [a, b] = adapter;
  a.rows = b.cols = rank;
  a.cols = weight.cols;
  b.rows = weight.rows;
  a.initializer.deviation = 1 / std::sqrt(3 * static_cast<double>(weight.cols));
  (weight.placement == Placement::kShardCols ? a : b).placement = weight.placement;
  b.hf = {b.hf.name, "", weight.hf.packing, weight.hf.head_dim, weight.hf.rotary_pairs};
  b.hf.packing.transposed = false;
  return adapter;
}

class UnitAdapter {
 public:
  UnitAdapter(Unit& unit, const std::map<std::string, Adapter>& adapters, double scale)
      : unit_(unit), adapters_(adapters), scale_(static_cast<float>(scale)) {}

  Tensors operator()(const Node& node, const Tensors& inputs) {
    if (node.as<Linear>() == nullptr) return {};
    const auto found = adapters_.find(unit_.prefix + unit_.graph.input_port(node.inputs[1])->name);
    if (found == adapters_.end()) return {};
    const auto& [a, b] = found->second;
    const Tensor product = reapply(node, inputs)[0];
    if (!narrow_.contains(a.name))
      narrow_[a.name] = scaled(apply(a, inputs[0], Placement::kShardRows), scale_);
    const Tensor change = apply(b, narrow_.at(a.name), unit_.module_outputs.at(node.module));
    product.graph->module = node.module;
    return {product + change};
  }

 private:
  Tensor apply(const Parameter& factor, Tensor x, Placement output) {
    Graph& graph = *x.graph;
    graph.module = factor.module.substr(unit_.prefix.size());
    unit_.module_outputs[graph.module] = output;
    return linear(x, graph.input(Role::kParameter, factor.name.substr(unit_.prefix.size()),
                                 {{factor.rows, factor.cols, x.shape().dtype}}));
  }

  Unit& unit_;
  const std::map<std::string, Adapter>& adapters_;
  float scale_;
  std::map<std::string, Tensor> narrow_;  // by A's name
};

}  // namespace

std::optional<Lora> lora_of(const JobConfig::Lora& options) {
  if (options.rank == 0) return std::nullopt;
  const bool names_all = std::ranges::count(options.target_modules, "all-linear") > 0;
  return Lora{options.rank, options.alpha.value_or(2 * static_cast<double>(options.rank)),
              names_all ? std::vector<std::string>() : options.target_modules};
}

std::vector<Parameter> adaptable_weights(const std::vector<Parameter>& parameters) {
  std::vector<Parameter> weights;
  std::ranges::copy_if(parameters, std::back_inserter(weights), [](const Parameter& each) {
    return each.layer && each.kind == ParameterKind::kMatrix;
  });
  return weights;
}

std::map<std::string, Adapter> adapters_for(const std::vector<Parameter>& parameters, const Lora& lora) {
  const std::vector<Parameter> weights = adaptable_weights(parameters);
  std::set<std::string> chosen;
  for (const Parameter& weight : weights) {
    if (lora.targets.empty() || is_named_in(weight, lora.targets)) chosen.insert(weight.hf.name);
  }
  std::map<std::string, Adapter> adapters;
  std::map<std::string, Parameter> shared;
  for (const Parameter& weight : weights) {
    if (!chosen.contains(weight.hf.name)) continue;
    Adapter& adapter = adapters[weight.name] = adapter_of(weight, lora.rank);
    adapter.a = shared.try_emplace(weight.hf.name, adapter.a).first->second;
  }
  return adapters;
}

std::vector<Parameter> parameters_of(const std::map<std::string, Adapter>& adapters) {
  std::vector<Parameter> parameters;
  std::set<std::string> names;
  for (const auto& [weight, adapter] : adapters) {
    if (names.insert(adapter.a.name).second) parameters.push_back(adapter.a);
    parameters.push_back(adapter.b);
  }
  std::ranges::stable_sort(parameters, {}, &Parameter::layer);
  return parameters;
}

void apply_lora(Model& model, const Lora& lora) {
  const std::map<std::string, Adapter> adapters = adapters_for(model.parameters, lora);
  for (Parameter& parameter : model.parameters) parameter.frozen = true;
  std::ranges::move(parameters_of(adapters), std::back_inserter(model.parameters));
  for (Unit& unit : model.units)
    unit.graph = rewrite(unit.graph, {.node = UnitAdapter(unit, adapters, lora.scale())});
}

std::vector<std::string> peft_targets(const std::vector<Parameter>& parameters,
                                      const std::set<std::string>& weights) {
  const std::vector<Parameter> all = adaptable_weights(parameters);
  const auto names_another = [&](const std::string& name) {
    return std::ranges::any_of(parameters, [&](const Parameter& each) {
      return each.layer && !each.is_vector() && each.kind != ParameterKind::kAdapter &&
             !weights.contains(each.name) && is_named_in(each, {name});
    });
  };
  std::vector<std::string> targets;
  for (const Parameter& weight : all) {
    if (!weights.contains(weight.name) || is_named_in(weight, targets)) continue;
    const std::string module = '.' + hf_module(weight);
    size_t dot = module.rfind('.');
    while (dot > 0 && names_another(module.substr(dot + 1))) dot = module.rfind('.', dot - 1);
    targets.push_back(module.substr(dot + 1));
  }
  return targets;
}

}  // namespace titan
