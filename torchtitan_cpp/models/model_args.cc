#include "torchtitan_cpp/models/model_args.h"

#include <algorithm>
#include <string>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/models/costs.h"
#include "torchtitan_cpp/models/family.h"
#include "torchtitan_cpp/models/hf_config.h"

namespace titan {
namespace {

// Leaves head_dim 0 where the flavor does.
ModelArgs flavor_args(const JobConfig::Model& model, int64_t tokenizer_vocab_size) {
  const auto [family, flavor] = find_flavor(model.name, model.flavor);
  ModelArgs args = family_args(*family, flavor->settings);
  args.dim = flavor->dim;
  args.n_layers = flavor->n_layers;
  args.n_heads = flavor->n_heads;
  args.n_kv_heads = flavor->n_kv_heads;
  args.head_dim = flavor->head_dim;
  args.ffn_dim = flavor->ffn_dim;
  args.vocab_size = flavor->vocab_size > 0 ? flavor->vocab_size : tokenizer_vocab_size;
  return args;
}

NormType norm_type(const std::string& name) {
  if (name == "layernorm") return NormType::kLayerNorm;
  if (name == "np_layernorm") return NormType::kNonParametricLayerNorm;
  check(name == "rmsnorm", "unknown norm type {}", name);
  return NormType::kRmsNorm;
}

// Nearly every file of torchtitan's says "rmsnorm", which must not change a family that has another norm.
void override_norm(const JobConfig& config, ModelArgs& args) {
  const NormType asked = norm_type(config.model.norm_type);
  if (args.norm != NormType::kLayerNormWithBias) {
    if (args.norm == NormType::kRmsNorm || config.given.contains("model.norm_type")) args.norm = asked;
  } else if (asked == NormType::kNonParametricLayerNorm) {
    refuse("model.norm_type cannot apply to a {} model, whose norms have a weight and a bias", args.family);
  }
}

void apply_overrides(const JobConfig& config, ModelArgs& args) {
  const JobConfig::Model& model = config.model;
  // A model without grouped heads stays that way when only n_heads changes.
  const bool grouped = args.n_kv_heads != args.n_heads;
  args.dim = model.dim.value_or(args.dim);
  args.n_layers = model.n_layers.value_or(args.n_layers);
  if (args.n_layers > kMostLayers) refuse("model.n_layers is {}; the most is {}", args.n_layers, kMostLayers);
  args.n_heads = model.n_heads.value_or(args.n_heads);
  args.n_kv_heads = model.n_kv_heads.value_or(grouped ? args.n_kv_heads : args.n_heads);
  args.head_dim = model.head_dim.value_or(args.head_dim);
  args.ffn_dim = model.ffn_dim.value_or(args.ffn_dim);
  args.vocab_size = model.vocab_size.value_or(args.vocab_size);
  args.rope_theta = model.rope_theta.value_or(args.rope_theta);
  args.norm_eps = model.norm_eps.value_or(args.norm_eps);
  args.tie_embeddings = model.tie_embeddings.value_or(args.tie_embeddings);
  args.max_positions = model.max_positions.value_or(args.max_positions);
  args.sliding_window = model.sliding_window.value_or(args.sliding_window);
  args.n_experts = model.n_experts.value_or(args.n_experts);
  args.experts_per_token = model.experts_per_token.value_or(args.experts_per_token);
  args.expert_dim = model.expert_dim.value_or(args.expert_dim);
  if (!args.layer_types.empty()) args.layer_types.resize(args.n_layers, std::string(args.layer_types.back()));
  simplify_layer_types(args);
  if (model.rope_scaling == "none") args.rope_scaling.reset();
  if (model.rope_scaling == "llama3.1") args.rope_scaling = RopeScaling{};
  if (model.rope_scaling == "llama3.2") args.rope_scaling = RopeScaling{.factor = 32};
  override_norm(config, args);
}

// What a family's config.json cannot say, its layers do not compute.
void refuse_foreign_overrides(const ModelArgs& args) {
  const ModelArgs own = as_exported(args);
  const bool keeps_head_dim =
      own.head_dim > 0 ? own.head_dim == args.head_dim : args.n_heads * args.head_dim == args.dim;
  for (const auto& [option, is_kept] :
       {std::pair("n_kv_heads", own.n_kv_heads == args.n_kv_heads), std::pair("head_dim", keeps_head_dim),
        std::pair("rope_theta", own.rope_theta == args.rope_theta),
        std::pair("rope_scaling", own.rope_scaling == args.rope_scaling),
        std::pair("max_positions", own.max_positions == args.max_positions),
        std::pair("sliding_window", own.sliding_window == args.sliding_window),
        std::pair("n_experts", own.n_experts == args.n_experts),
        std::pair("experts_per_token", own.experts_per_token == args.experts_per_token),
        std::pair("expert_dim", own.expert_dim == args.expert_dim)}) {
    if (!is_kept)
      refuse("model.{} cannot apply to a {} model, which has no such setting; leave it out", option,
             args.family);
  }
}

void settle_heads(ModelArgs& args) {
  if (args.head_dim == 0) {
    if (args.dim % args.n_heads != 0) {
      refuse("model.n_heads ({}) does not divide model.dim ({}); change one, or set model.head_dim",
             args.n_heads, args.dim);
    }
    args.head_dim = args.dim / args.n_heads;
  }
  if (args.rope_theta > 0 && args.head_dim % 2 != 0) {
    refuse("model.head_dim is {} (unless set, model.dim / model.n_heads), but RoPE needs an even width",
           args.head_dim);
  }
  if (args.n_heads % args.n_kv_heads != 0) {
    refuse("model.n_kv_heads ({}) must divide model.n_heads ({})", args.n_kv_heads, args.n_heads);
  }
}

void check_experts(const JobConfig& config, const ModelArgs& args) {
  if (args.n_experts == 0 && config.moe.aux_loss_weight.value_or(0) > 0)
    refuse("moe.aux_loss_weight cannot apply to a {} model, which has no experts; leave it out", args.family);
  if (args.n_experts > kMostExperts)
    refuse("model.n_experts is {}; the most is {}", args.n_experts, kMostExperts);
  if (const int64_t most = std::min(args.n_experts, kMostExpertsPerToken); args.experts_per_token > most) {
    refuse("model.experts_per_token is {}; with {} experts the most is {}", args.experts_per_token,
           args.n_experts, most);
  }
}

// Sizes and byte counts elsewhere are 64-bit, and must not overflow on the way to the memory check.
void check_size(ModelArgs args) {
  constexpr double kMostParameters = 1e15;
  args.vocab_size = std::max<int64_t>(args.vocab_size, 1);  // the planner may not know it yet
  const UnitTotals counts = count_parameters(args);
  const double parameters = counts.embedding + counts.blocks + counts.head;
  if (parameters > kMostParameters) {
    refuse("the model would have {:.1e} parameters, which fit in no memory; check the sizes under [model]",
           parameters);
  }
}

}  // namespace

std::vector<int> ModelArgs::expert_layers() const {
  std::vector<int> layers;
  for (int layer = 0; layer < n_layers; ++layer) {
    if (has_experts(layer)) layers.push_back(layer);
  }
  return layers;
}

ModelArgs resolve_model_args(const JobConfig& config, int64_t tokenizer_vocab_size, const ModelArgs* base) {
  const JobConfig::Model& model = config.model;
  ModelArgs args;
  if (!model.config_path.empty()) {
    args = read_hf_config(model.config_path);
  } else {
    args = base != nullptr ? *base : flavor_args(model, tokenizer_vocab_size);
  }
  apply_overrides(config, args);
  // torchtitan's debugmodel would fail with a larger tokenizer than its own.
  if (config.set_by_dialect.contains("model.vocab_size"))
    args.vocab_size = std::max(args.vocab_size, tokenizer_vocab_size);

  settle_heads(args);

  constexpr int64_t kMostIds = 1 << 24;  // the loss compares ids as float32
  if (args.vocab_size > kMostIds) refuse("model.vocab_size is {}; the most is {}", args.vocab_size, kMostIds);
  if (args.vocab_size < tokenizer_vocab_size) {
    refuse(
        "the model's vocabulary ({}) is smaller than the tokenizer's ({}); give the model's own tokenizer as "
        "model.tokenizer_path, or, if no weights are loaded, raise model.vocab_size",
        args.vocab_size, tokenizer_vocab_size);
  }
  refuse_foreign_overrides(args);
  check_experts(config, args);
  check_size(args);
  return args;
}

void refuse_overlong_sequences(const JobConfig& config, const ModelArgs& args) {
  const int64_t validated = config.validation.enable ? config.validation.seq_len : 0;
  for (const auto& [option, length] :
       {std::pair("training.seq_len", config.training.seq_len), std::pair("validation.seq_len", validated)}) {
    if (args.max_positions == 0 || length <= args.max_positions) continue;
    refuse(
        "{} is {}, but this {} model has only {} positions; lower it or, if no weights are loaded, raise "
        "model.max_positions",
        option, length, args.family, args.max_positions);
  }
}

}  // namespace titan
