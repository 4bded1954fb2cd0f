#include "torchtitan_cpp/models/layers.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/graph/ops/attention.h"
#include "torchtitan_cpp/graph/ops/dispatch.h"
#include "torchtitan_cpp/graph/ops/gather.h"
#include "torchtitan_cpp/graph/ops/matmul.h"
#include "torchtitan_cpp/graph/ops/norm.h"
#include "torchtitan_cpp/graph/ops/routing.h"

namespace titan {
namespace {

constexpr double kDeviation = 0.02;

// Between modules, tensor-parallel ranks hold different tokens; inside a pair of linears, different features.
constexpr Placement kByToken = Placement::kShardRows;
constexpr Placement kByFeature = Placement::kShardCols;

using NamedActivation = std::pair<std::string_view, Tensor (*)(Tensor)>;
constexpr std::array<NamedActivation, 5> kActivations = {{{"gelu", gelu},
                                                          {"gelu_new", tanh_gelu},
                                                          {"gelu_fast", tanh_gelu},
                                                          {"gelu_pytorch_tanh", tanh_gelu},
                                                          {"relu", relu}}};

// As in transformers, but never so large that the first logits have more than unit variance. A tied table
// must start small: a token's own row meets what is left of it in the residual stream, so the model would
// predict its input.
Initializer table_initializer(const ModelArgs& args) {
  return {.deviation = std::min(kDeviation, 1 / std::sqrt(static_cast<double>(args.dim))), .cutoff = 3};
}

}  // namespace

Layers::Layers(Model& model, Unit& unit, std::string hf_prefix)
    : model_(model), unit_(unit), hf_prefix_(std::move(hf_prefix)) {}

Tensor Layers::token_embedding(const std::string& hf_name, std::optional<Initializer> if_untied) {
  const ModuleName name{"tok_embeddings", hf_name};
  const Tensor table =
      declare(name, "weight",
              {.kind = ParameterKind::kEmbedding,
               .rows = args().vocab_size,
               .cols = args().dim,
               .initializer = if_untied && !args().tie_embeddings ? *if_untied : table_initializer(args()),
               .placement = Placement::kShardRows,
               .tied = args().tie_embeddings});
  return in_module(name.ours, kByToken, [&] { return embedding(table, model_.read(unit_.graph, kTokens)); });
}

Tensor Layers::position_embedding(const std::string& hf_name) {
  const ModuleName name{"pos_embeddings", hf_name};
  const Tensor table = declare(name, "weight",
                               {.kind = ParameterKind::kEmbedding,
                                .rows = args().max_positions,
                                .cols = args().dim,
                                .initializer = table_initializer(args())});
  return in_module(name.ours, kByToken,
                   [&] { return embedding(table, model_.read(unit_.graph, kPositions)); });
}

Tensor Layers::norm(const ModuleName& name, Tensor x) {
  const NormType type = args().norm;
  Tensors inputs = {x};
  if (type != NormType::kNonParametricLayerNorm)
    inputs.push_back(
        declare(name, "weight",
                {.kind = ParameterKind::kNormWeight, .rows = args().dim, .initializer = {.mean = 1}}));
  if (type == NormType::kLayerNormWithBias)
    inputs.push_back(declare(name, "bias", {.kind = ParameterKind::kNormBias, .rows = args().dim}));
  const NormOptions options{.epsilon = static_cast<float>(args().norm_eps),
                            .centre = type != NormType::kRmsNorm};
  return in_module(name.ours, kByToken, [&] { return normalize(inputs, options); });
}

Tensor Layers::head_norm(const ModuleName& name, Tensor x) {
  const Tensor weight =
      declare(name, "weight",
              {.kind = ParameterKind::kNormWeight, .rows = args().head_dim, .initializer = {.mean = 1}});
  const NormOptions options{.epsilon = static_cast<float>(args().norm_eps), .head_dim = args().head_dim};
  return in_module(name.ours, kByFeature, [&] { return normalize({x, weight}, options); });
}

Tensor Layers::colwise(const ModuleName& name, Tensor x, int64_t features, const LinearOptions& options) {
  return linear_layer(name, x, features, options, false);
}

Tensor Layers::rowwise(const ModuleName& name, Tensor x, LinearOptions options) {
  options.starts_small = true;
  return linear_layer(name, x, args().dim, options, true);
}

double Layers::deviation(bool starts_small) const {
  return starts_small ? kDeviation / std::sqrt(2 * static_cast<double>(unit_.position)) : kDeviation;
}

// A rowwise layer's bias is added once the ranks' partial sums are complete.
Tensor Layers::linear_layer(const ModuleName& name, Tensor x, int64_t features, const LinearOptions& options,
                            bool is_rowwise) {
  const Tensor weight = declare(name, "weight",
                                {.rows = features,
                                 .cols = x.shape().cols,
                                 .initializer = {.deviation = deviation(options.starts_small)},
                                 .placement = is_rowwise ? Placement::kShardCols : Placement::kShardRows,
                                 .hf = {.packing = options.packing}});
  return in_module(name.ours, is_rowwise ? kByToken : kByFeature, [&] {
    const Tensor product = linear(x, weight);
    if (!options.bias) return product;
    Packing packing = options.packing;
    packing.transposed = false;
    return add_bias(product, declare(name, "bias",
                                     {.kind = ParameterKind::kBias,
                                      .rows = features,
                                      .placement = is_rowwise ? Placement::kReplicate : Placement::kShardRows,
                                      .hf = {.packing = packing}}));
  });
}

Tensor Layers::rope(Tensor x) {
  const int64_t head_dim = args().head_dim;
  const Rope angles{args().rope_theta,
                    static_cast<int64_t>(static_cast<double>(head_dim) * args().rope_fraction),
                    args().rope_scaling};
  Graph& graph = unit_.graph;
  for (const Node* node = graph.producer(x.id);; node = graph.producer(node->inputs[0])) {
    check(node != nullptr, "RoPE's input comes from no linear layer");
    for (const int value : node->inputs) {
      const Port* port = graph.input_port(value);
      if (port == nullptr || port->role != Role::kParameter) continue;
      HfTensor& hf = std::ranges::find(model_.parameters.rbegin(), model_.parameters.rend(),
                                       unit_.prefix + port->name, &Parameter::name)
                         ->hf;
      hf.head_dim = head_dim;
      hf.rotary_pairs = angles.pairs();
    }
    if (node->as<Linear>() != nullptr) break;
  }
  const Matrix shape{model_.microbatch.seq_len, head_dim};
  const Tensor sin = model_.read(graph, "rope_sin", {shape, std::bind_front(&Rope::sin, angles), true});
  const Tensor cos = model_.read(graph, "rope_cos", {shape, std::bind_front(&Rope::cos, angles), true});
  return titan::rope(x, cos, sin);
}

Tensor Layers::attention(Tensor q, Tensor k, Tensor v) {
  const Microbatch& microbatch = model_.microbatch;
  Tensors inputs = {q, k, v};
  if (microbatch.max_documents > 0) inputs.push_back(model_.read(unit_.graph, kFirstKeys));
  const bool slides = args().layer_type(unit_.layer()) != kFullAttention;
  return titan::attention(inputs, {.sequences = microbatch.sequences,
                                   .head_dim = args().head_dim,
                                   .max_documents = microbatch.sequences * microbatch.max_documents,
                                   .window = slides ? args().sliding_window : 0});
}

Tensor Layers::gated_mlp(Tensor x, bool bias) {
  const Tensor gate = colwise({"feed_forward.w1", "mlp.gate_proj"}, x, args().ffn_dim, {.bias = bias});
  const Tensor up =
      colwise({"feed_forward.w3", "mlp.up_proj"}, x, args().ffn_dim, {.bias = bias, .starts_small = true});
  return rowwise({"feed_forward.w2", "mlp.down_proj"}, swiglu(gate, up), {.bias = bias});
}

Tensor Layers::router(const std::string& hf_name, Tensor x) {
  const ModuleName name{"moe.router.gate", hf_name};
  const Tensor weight = declare(name, "weight",
                                {.kind = ParameterKind::kRouter,
                                 .rows = args().n_experts,
                                 .cols = args().dim,
                                 .initializer = {.deviation = deviation(false)}});
  return in_module(name.ours, kByToken, [&] { return float32_linear(x, weight); });
}

Tensor Layers::choose_experts(Tensor scores, bool normalizes) {
  Graph& graph = unit_.graph;
  const Tensor sequences = model_.read(graph, kSequences);
  const Tensor chosen = top_k(scores, model_.read(graph, "expert_ids", counting_table(args().n_experts)),
                              sequences, args().experts_per_token);
  if (model_.trains()) {
    const Tensor numbers = model_.read(graph, "sequence_ids", counting_table(model_.microbatch.sequences));
    graph.output(Role::kAuxLoss, "aux_loss",
                 balance_loss(scores, chosen, sequences, numbers, args().experts_per_token));
    graph.output(Role::kStatistic, kExpertLoad, expert_load(chosen));
  }
  return gates_of(scores, chosen, normalizes);
}

// The gates apply before the last layer, where the rows are narrower, and then need no saved result.
Tensor Layers::experts(const ExpertNames& names, Tensor x, Tensor gates, int64_t width) {
  const Assignment assignment = assign(gates, {.per_token = args().experts_per_token});
  const auto layer = [&](const char* ours, const std::string& hf, Tensor rows, int64_t features,
                         bool starts_small) {
    const ModuleName name{fmt::format("moe.experts.{}", ours),
                          fmt::format("{}.experts.*.{}", names.module, hf)};
    const Tensor weight = declare(name, "weight",
                                  {.kind = ParameterKind::kExperts,
                                   .rows = args().n_experts * features,
                                   .cols = rows.shape().cols,
                                   .initializer = {.deviation = deviation(starts_small)},
                                   .stacked = args().n_experts});
    return in_module(name.ours, Placement::kReplicate,
                     [&] { return grouped_linear(rows, weight, assignment.offsets); });
  };
  const Tensor rows = dispatch(x, assignment);
  const Tensor gate = layer("w1", names.gate, rows, width, false);
  const Tensor up = layer("w3", names.up, rows, width, true);
  const Tensor hidden = weighted_swiglu(gate, up, pick_gates(gates, assignment));
  return collect(layer("w2", names.down, hidden, args().dim, true), assignment);
}

Tensor Layers::output(const std::string& hf_name, Tensor x, std::optional<Initializer> if_untied) {
  const ModuleName name{"output", hf_name};
  Tensor weight;
  if (const auto table = std::ranges::find_if(model_.parameters, &Parameter::tied);
      table != model_.parameters.end()) {
    table->hf.tied_name = hf_name + ".weight";
    weight = input_for(*table);
  } else {
    weight = declare(name, "weight",
                     {.rows = args().vocab_size,
                      .cols = args().dim,
                      .initializer = if_untied.value_or(table_initializer(args())),
                      .placement = Placement::kShardRows});
    model_.parameters.back().hf.name = hf_name + ".weight";
  }
  return in_module(name.ours, kByFeature, [&] {
    if (model_.head != HeadOutput::kLogits) return linear(x, weight);
    return apply_op<Matmul>({x, weight}, options_of(LinearProduct::kOutput, DType::kFloat32), "logits")[0];
  });
}

Tensor Layers::declare(const ModuleName& module, const char* role, Parameter parameter) {
  parameter.module = unit_.prefix + module.ours;
  parameter.name = fmt::format("{}.{}", parameter.module, role);
  parameter.hf.name = fmt::format("{}{}.{}", hf_prefix_, module.hf, role);
  if (unit_.kind == UnitKind::kBlock) parameter.layer = unit_.layer();
  const size_t known_inputs = unit_.graph.inputs.size();
  const Tensor tensor = input_for(model_.parameters.emplace_back(std::move(parameter)));
  check(unit_.graph.inputs.size() > known_inputs, "two layers are named {}", module.ours);
  return tensor;
}

Tensor Layers::input_for(const Parameter& parameter) {
  Matrix shape{parameter.rows, parameter.cols, model_.microbatch.dtype};
  if (parameter.is_vector()) std::swap(shape.rows, shape.cols);
  return unit_.graph.input(Role::kParameter, parameter.name.substr(unit_.prefix.size()), {shape});
}

Tensor Layers::in_module(const std::string& module, Placement output, const std::function<Tensor()>& write) {
  unit_.module_outputs[module] = output;
  unit_.graph.module = module;
  const Tensor result = write();
  unit_.graph.module.clear();
  return result;
}

Tensor activation(std::string_view name, Tensor x) {
  const auto* found = std::ranges::find(kActivations, name, &NamedActivation::first);
  if (found == kActivations.end()) refuse("this release has no activation \"{}\"", name);
  return found->second(x);
}

std::vector<std::string> activation_names() {
  std::vector<std::string> names;
  names.reserve(kActivations.size());
  for (const auto& [name, function] : kActivations) names.emplace_back(name);
  return names;
}

}  // namespace titan
