// The shape of a Llama: from a flavor or a Hugging Face config.json, then the job's overrides.
#pragma once

#include <cstdint>
#include <optional>

#include "torchtitan_cpp/config/job_config.h"

namespace titan {

enum class NormType : uint8_t { kRmsNorm, kLayerNorm, kNonParametricLayerNorm };

// Llama 3.1's stretching of RoPE, with its values as the defaults. With r = original_max_positions /
// wavelength, a frequency is divided by `factor` where r < low_freq_factor, kept where r > high_freq_factor,
// and blended linearly in r between the two.
struct RopeScaling {
  double factor = 8;
  double low_freq_factor = 1;
  double high_freq_factor = 4;
  int64_t original_max_positions = 8192;

  bool operator==(const RopeScaling&) const = default;
};

struct LlamaArgs {
  int64_t dim = 0;
  int64_t n_layers = 0;
  int64_t n_heads = 0;
  int64_t n_kv_heads = 0;  // divides n_heads
  int64_t head_dim = 0;    // even; n_heads * head_dim need not be dim
  int64_t ffn_dim = 0;
  int64_t vocab_size = 0;
  double rope_theta = 500000;
  double norm_eps = 1e-5;
  std::optional<RopeScaling> rope_scaling;
  bool tie_embeddings = false;
  NormType norm = NormType::kRmsNorm;

  bool operator==(const LlamaArgs&) const = default;
};

// `base` is the model of the starting weights, which beats the flavor but not model.config_path. Refuses a
// shape that cannot work, a vocabulary smaller than the tokenizer's, and a config.json that describes
// something that we would compute differently.
LlamaArgs resolve_llama_args(const JobConfig& config, int64_t tokenizer_vocab_size,
                             const LlamaArgs* base = nullptr);

// Eight times the deepest Llama. Planning takes time in proportion.
inline constexpr int64_t kMostLayers = 1024;

}  // namespace titan
