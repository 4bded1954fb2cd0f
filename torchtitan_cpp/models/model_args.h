// A model's family, shape and settings: from a flavor or a Hugging Face config.json, then the job's
// overrides.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "torchtitan_cpp/config/job_config.h"
#include "torchtitan_cpp/models/rope.h"

namespace titan {

// model.norm_type chooses among the first three, for a family whose own is the first.
enum class NormType : uint8_t { kRmsNorm, kLayerNorm, kNonParametricLayerNorm, kLayerNormWithBias };

// The entries of ModelArgs::layer_types, as transformers spells them.
inline constexpr const char* kFullAttention = "full_attention";
inline constexpr const char* kSlidingAttention = "sliding_attention";

// And in a model with experts, for a block without them and a block with them.
inline constexpr const char* kDenseLayer = "dense";
inline constexpr const char* kSparseLayer = "sparse";

using ModelSetting = std::variant<bool, double, std::string>;

// What the shared layers and the planner need has a member. The rest is in `settings`.
struct ModelArgs {
  int64_t dim = 0;
  int64_t n_layers = 0;
  int64_t n_heads = 0;
  int64_t n_kv_heads = 0;  // divides n_heads
  int64_t head_dim = 0;    // even, with RoPE; n_heads * head_dim need not be dim
  int64_t ffn_dim = 0;
  int64_t vocab_size = 0;
  double rope_theta = 0;  // 0 without RoPE
  double norm_eps = 1e-5;
  std::optional<RopeScaling> rope_scaling;
  bool tie_embeddings = false;
  NormType norm = NormType::kRmsNorm;
  std::string family = "llama";  // its model_type
  double rope_fraction = 1;      // of each head's columns
  int64_t max_positions = 0;     // the rows of a learned table of positions; 0 without one
  int64_t sliding_window = 0;    // as in AttentionSpec
  int64_t n_experts = 0;         // in each layer that has them
  int64_t experts_per_token = 0;
  int64_t expert_dim = 0;  // 0 in a family whose experts are ffn_dim wide
  double aux_loss_coef = 0;
  // By layer; empty if the blocks are all alike. Blocks of one type have the same graph.
  std::vector<std::string> layer_types;
  std::map<std::string, ModelSetting> settings;  // the family's own, by their keys in config.json

  bool is_on(const std::string& setting) const { return std::get<bool>(settings.at(setting)); }
  const std::string& text(const std::string& setting) const {
    return std::get<std::string>(settings.at(setting));
  }
  std::string layer_type(int64_t layer) const { return layer_types.empty() ? "" : layer_types.at(layer); }

  bool has_experts(int64_t layer) const { return n_experts > 0 && layer_type(layer) != kDenseLayer; }
  std::vector<int> expert_layers() const;
  bool operator==(const ModelArgs&) const = default;
};

// `base` is the model of the starting weights, which beats the flavor but not model.config_path. Refuses a
// shape that cannot work, a vocabulary smaller than the tokenizer's, an override that the family has no place
// for, and a config.json that describes something that we would compute differently.
ModelArgs resolve_model_args(const JobConfig& config, int64_t tokenizer_vocab_size,
                             const ModelArgs* base = nullptr);

// Refuses a job whose sequences are longer than the model's table of positions.
void refuse_overlong_sequences(const JobConfig& config, const ModelArgs& args);

// A token's gates are one row of a kernel, which has a pass for each expert that it takes.
inline constexpr int64_t kMostExperts = 4096;
inline constexpr int64_t kMostExpertsPerToken = 64;

// Eight times the deepest Llama. Planning takes time in proportion.
inline constexpr int64_t kMostLayers = 1024;

}  // namespace titan
