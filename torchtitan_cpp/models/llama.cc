#include "torchtitan_cpp/models/llama.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "torchtitan_cpp/graph/ops/attention.h"
#include "torchtitan_cpp/graph/ops/gather.h"
#include "torchtitan_cpp/graph/ops/loss.h"
#include "torchtitan_cpp/graph/ops/matmul.h"
#include "torchtitan_cpp/graph/ops/norm.h"
#include "torchtitan_cpp/graph/ops/pointwise.h"

namespace titan {
namespace {

// Writes one unit's graph, and records its parameters in the model.
class UnitWriter {
 public:
  UnitWriter(Model& model, Unit& unit) : model_(model), unit_(unit) {}

  Tensor hidden_input() {
    return unit_.graph.input(Role::kActivation, "x",
                             {{model_.microbatch.tokens(), model_.args.dim, model_.microbatch.dtype}});
  }
  Tensor batch(const char* name) {
    return unit_.graph.input(Role::kBatch, name, {{model_.microbatch.tokens(), 1, DType::kInt32}});
  }
  Tensor table(const char* name) {
    return unit_.graph.input(Role::kTable, name, {model_.tables.at(name).shape});
  }

  Tensor parameter(Parameter parameter) {
    Matrix shape{parameter.rows, parameter.cols, model_.microbatch.dtype};
    if (parameter.is_vector) std::swap(shape.rows, shape.cols);
    const Tensor tensor = unit_.graph.input(Role::kParameter, parameter.name, {shape});
    parameter.name = unit_.prefix + parameter.name;
    if (std::ranges::count(model_.parameters, parameter.name, &Parameter::name) == 0)
      model_.parameters.push_back(parameter);
    return tensor;
  }

  // Attributes the nodes that `write` adds to a module.
  template <typename Write>
  Tensor in_module(const std::string& module, const Write& write) {
    unit_.graph.module = module;
    const Tensor result = write();
    unit_.graph.module.clear();
    return result;
  }

  Tensor linear(const std::string& module, Tensor x, int64_t features, double deviation) {
    const Tensor weight =
        parameter({module + ".weight", features, x.shape().cols, false, {.deviation = deviation}});
    return in_module(module, [&] { return titan::linear(x, weight); });
  }

  Tensor norm(const std::string& module, Tensor x) {
    const LlamaArgs& args = model_.args;
    std::optional<Tensor> weight;
    if (args.norm != NormType::kNonParametricLayerNorm)
      weight = parameter({module + ".weight", args.dim, 1, true, {.mean = 1}});
    const NormOptions options{static_cast<float>(args.norm_eps), args.norm != NormType::kRmsNorm};
    return in_module(module, [&] { return normalize(x, weight, options); });
  }

 private:
  Model& model_;
  Unit& unit_;
};

Parameter output_weight(const LlamaArgs& args) {
  return {args.tie_embeddings ? "tok_embeddings.weight" : "output.weight",
          args.vocab_size,
          args.dim,
          false,
          {.deviation = 1 / std::sqrt(static_cast<double>(args.dim)), .cutoff = 3},
          args.tie_embeddings};
}

Unit embedding_unit(Model& model) {
  const LlamaArgs& args = model.args;
  Unit unit{UnitKind::kEmbedding, "tok_embeddings"};
  UnitWriter w(model, unit);
  const Tensor table = w.parameter(
      args.tie_embeddings
          ? output_weight(args)
          : Parameter{"tok_embeddings.weight", args.vocab_size, args.dim, false, {.deviation = 1}});
  unit.graph.output(Role::kActivation, "y",
                    w.in_module("tok_embeddings", [&] { return embedding(table, w.batch(kTokens)); }));
  return unit;
}

Unit block_unit(Model& model, int layer) {
  const LlamaArgs& args = model.args;
  const Microbatch& microbatch = model.microbatch;
  Unit unit{UnitKind::kBlock, fmt::format("layers.{}", layer), fmt::format("layers.{}.", layer), layer + 1};
  UnitWriter w(model, unit);
  constexpr double kDeviation = 0.02;
  const double deep = kDeviation / std::sqrt(2 * static_cast<double>(layer + 1));
  const auto turn = [&](Tensor t) { return rope(t, w.table(kRopeCos), w.table(kRopeSin)); };

  const Tensor x = w.hidden_input();
  const Tensor a = w.norm("attention_norm", x);
  Tensors qkv = {turn(w.linear("attention.wq", a, args.n_heads * args.head_dim, kDeviation)),
                 turn(w.linear("attention.wk", a, args.n_kv_heads * args.head_dim, kDeviation)),
                 w.linear("attention.wv", a, args.n_kv_heads * args.head_dim, kDeviation)};
  if (microbatch.max_documents > 0) qkv.push_back(w.batch(kFirstKeys));
  const Tensor mixed =
      attention(qkv, {microbatch.sequences, args.head_dim, microbatch.sequences * microbatch.max_documents});
  const Tensor h = x + w.linear("attention.wo", mixed, args.dim, deep);

  const Tensor f = w.norm("ffn_norm", h);
  const Tensor gate = w.linear("feed_forward.w1", f, args.ffn_dim, kDeviation);
  const Tensor up = w.linear("feed_forward.w3", f, args.ffn_dim, deep);
  unit.graph.output(Role::kActivation, "y",
                    h + w.linear("feed_forward.w2", swiglu(gate, up), args.dim, deep));
  return unit;
}

Unit head_unit(Model& model, HeadOutput output) {
  Unit unit{UnitKind::kHead, "output", "", static_cast<int>(model.units.size())};
  UnitWriter w(model, unit);
  const Tensor x = w.norm("norm", w.hidden_input());
  const Tensor weight = w.parameter(output_weight(model.args));
  if (output == HeadOutput::kLogits) {
    const MatmulOptions in_float32 = options_of(LinearProduct::kOutput, DType::kFloat32);
    unit.graph.output(Role::kActivation, "y", apply_op<Matmul>({x, weight}, in_float32, "logits")[0]);
    return unit;
  }
  const Tensor logits = w.in_module("output", [&] { return linear(x, weight); });
  const Tensor labels = w.batch(kLabels);
  const auto loss = output == HeadOutput::kLoss ? cross_entropy : masked_cross_entropy;
  unit.graph.output(Role::kLoss, "loss", loss(logits, labels, w.table(kTokenIds)));
  return unit;
}

// Radians per position, for one pair of a head's columns.
double rope_frequency(const LlamaArgs& args, int64_t pair) {
  const double frequency =
      std::pow(args.rope_theta, -2 * static_cast<double>(pair) / static_cast<double>(args.head_dim));
  if (!args.rope_scaling) return frequency;
  const RopeScaling& s = *args.rope_scaling;
  const double turns = static_cast<double>(s.original_max_positions) * frequency / (2 * std::numbers::pi);
  const double kept =
      std::clamp((turns - s.low_freq_factor) / (s.high_freq_factor - s.low_freq_factor), 0.0, 1.0);
  return frequency * (kept + (1 - kept) / s.factor);
}

std::map<std::string, Table> llama_tables(const LlamaArgs& args, int64_t seq_len) {
  const auto angle = [args](int64_t position, int64_t col) {
    return static_cast<double>(position) * rope_frequency(args, col / 2);
  };
  const Matrix rope{seq_len, args.head_dim};
  return {
      {kRopeCos, {rope, [=](int64_t row, int64_t col) { return std::cos(angle(row, col)); }}},
      {kRopeSin,
       {rope, [=](int64_t row, int64_t col) { return (col % 2 == 0 ? -1 : 1) * std::sin(angle(row, col)); }}},
      {kTokenIds, {{1, args.vocab_size}, [](int64_t, int64_t col) { return static_cast<double>(col); }}}};
}

}  // namespace

Model build_llama(const LlamaArgs& args, const Microbatch& microbatch, HeadOutput head) {
  Model model{.args = args, .microbatch = microbatch, .tables = llama_tables(args, microbatch.seq_len)};
  model.units.push_back(embedding_unit(model));
  for (int layer = 0; layer < args.n_layers; ++layer) model.units.push_back(block_unit(model, layer));
  model.units.push_back(head_unit(model, head));
  return model;
}

double flops_per_token(const LlamaArgs& args, int64_t seq_len) {
  const int64_t block = args.dim * (2 * (args.n_heads + args.n_kv_heads) * args.head_dim + 3 * args.ffn_dim);
  const int64_t weights = args.n_layers * block + args.dim * args.vocab_size;
  return static_cast<double>(6 * weights + 12 * args.n_layers * args.n_heads * args.head_dim * seq_len);
}

}  // namespace titan
