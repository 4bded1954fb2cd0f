// The layers that families are made of. Each declares its parameters as it writes its part of a unit's graph,
// so sharding, float8, costs, import and export need nothing more from a family.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "torchtitan_cpp/graph/ops/pointwise.h"
#include "torchtitan_cpp/models/model.h"

namespace titan {

// A module's names within its unit.
struct ModuleName {
  std::string ours;  // "attention.wq"
  std::string hf;    // "self_attn.q_proj"
};

struct LinearOptions {
  bool bias = false;
  bool starts_small = false;  // the deeper the block, the smaller; a rowwise layer always does
  Packing packing;
};

// Within a Hugging Face block: the module that holds `experts`, and an expert's three layers.
struct ExpertNames {
  std::string module;
  std::string gate = "gate_proj";
  std::string up = "up_proj";
  std::string down = "down_proj";
};

// Writes one unit.
class Layers {
 public:
  // `hf_prefix` goes before the unit's names in a Hugging Face folder.
  Layers(Model& model, Unit& unit, std::string hf_prefix);

  const ModelArgs& args() const { return model_.args; }
  bool has_experts() const { return args().has_experts(unit_.layer()); }  // of a block

  // `if_untied`, here and in output(), replaces the usual small initial values.
  Tensor token_embedding(const std::string& hf_name, std::optional<Initializer> if_untied = {});
  Tensor position_embedding(const std::string& hf_name);  // learned

  // Of the model's NormType.
  Tensor norm(const ModuleName& name, Tensor x);
  // RMSNorm of each head, with one weight for all of them. `x` comes from a colwise layer.
  Tensor head_norm(const ModuleName& name, Tensor x);

  // Linear layers. Tensor parallelism splits a colwise one's outputs, and a rowwise one's inputs, so the two
  // come in pairs. A rowwise one gives `dim` features.
  Tensor colwise(const ModuleName& name, Tensor x, int64_t features, const LinearOptions& options = {});
  Tensor rowwise(const ModuleName& name, Tensor x, LinearOptions options = {});

  // Turns queries or keys by their positions. It marks the parameters behind them, back to their linear
  // layer, as stored in Hugging Face's order.
  Tensor rope(Tensor x);

  // Causal, within documents if the job masks them, and within the sliding window if this block has one.
  Tensor attention(Tensor q, Tensor k, Tensor v);

  // w2(silu(w1 x) * w3 x), stored as transformers' LlamaMLP.
  Tensor gated_mlp(Tensor x, bool bias = false);

  // A mixture of experts is these three in turn, with any row operations between them. The router gives each
  // token a float32 logit for each expert.
  Tensor router(const std::string& hf_name, Tensor x);
  // Keeps each token's highest scores, over their sum if it `normalizes`, and makes the rest 0. Training
  // balances the experts' loads through the scores, which sum to 1 for a token.
  Tensor choose_experts(Tensor scores, bool normalizes);
  // The sum of the gated MLPs whose gates are not 0, each times its gate.
  Tensor experts(const ExpertNames& names, Tensor x, Tensor gates, int64_t width);

  // The logits, from the token embedding's table if the model ties them. `hf_name` takes no prefix.
  Tensor output(const std::string& hf_name, Tensor x, std::optional<Initializer> if_untied = {});

 private:
  // Fills in the names, from the module's and "weight" or "bias".
  Tensor declare(const ModuleName& module, const char* role, Parameter parameter);
  Tensor input_for(const Parameter& parameter);
  double deviation(bool starts_small) const;
  Tensor linear_layer(const ModuleName& name, Tensor x, int64_t features, const LinearOptions& options,
                      bool is_rowwise);

  // Attributes the nodes that `write` adds to a module, whose result lies at `output` under tensor
  // parallelism.
  Tensor in_module(const std::string& module, Placement output, const std::function<Tensor()>& write);

  Model& model_;
  Unit& unit_;
  std::string hf_prefix_;
};

// By its name in transformers, which is one of activation_names().
Tensor activation(std::string_view name, Tensor x);
std::vector<std::string> activation_names();

}  // namespace titan
