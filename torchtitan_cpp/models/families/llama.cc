// Llama 2 and 3: RMSNorm before each half of a block, grouped-query attention with RoPE, and a gated
// feed-forward layer. Models that borrow the architecture may add biases.
#include <cmath>

#include "torchtitan_cpp/models/family.h"

namespace titan::llama {
namespace {

void config(ConfigKeys& c, ModelArgs& a) {
  c.size("hidden_size", a.dim, 4096);
  c.size("num_hidden_layers", a.n_layers, 32);
  c.size("num_attention_heads", a.n_heads, 32);
  c.size_or_null("num_key_value_heads", a.n_kv_heads);
  c.size_or_null("head_dim", a.head_dim);
  c.size("intermediate_size", a.ffn_dim, 11008);
  c.size("vocab_size", a.vocab_size, 32000);
  c.number("rms_norm_eps", a.norm_eps, 1e-6);
  c.flag("tie_word_embeddings", a.tie_embeddings, false);
  c.rope({.context = 2048});
  c.setting("attention_bias", false);
  c.setting("mlp_bias", false);
  c.only("hidden_act", {"silu", "swish"});
  c.only("attention_dropout", {0.0});
  c.unset("rope_interleaved");
  c.unset("sliding_window");
}

// As in torchtitan, an untied model starts with embeddings and logits of unit variance.
Tensor embed(Layers& l) { return l.token_embedding("embed_tokens", Initializer{.deviation = 1}); }

Tensor block(Layers& l, Tensor x) {
  const ModelArgs& a = l.args();
  const LinearOptions biased{.bias = a.is_on("attention_bias")};

  const Tensor n = l.norm({"attention_norm", "input_layernorm"}, x);
  const Tensor q = l.rope(l.colwise({"attention.wq", "self_attn.q_proj"}, n, a.n_heads * a.head_dim, biased));
  const Tensor k =
      l.rope(l.colwise({"attention.wk", "self_attn.k_proj"}, n, a.n_kv_heads * a.head_dim, biased));
  const Tensor v = l.colwise({"attention.wv", "self_attn.v_proj"}, n, a.n_kv_heads * a.head_dim, biased);
  const Tensor h = x + l.rowwise({"attention.wo", "self_attn.o_proj"}, l.attention(q, k, v), biased);

  return h + l.gated_mlp(l.norm({"ffn_norm", "post_attention_layernorm"}, h), a.is_on("mlp_bias"));
}

Tensor head(Layers& l, Tensor x) {
  const Initializer start{.deviation = 1 / std::sqrt(static_cast<double>(l.args().dim)), .cutoff = 3};
  return l.output("lm_head", l.norm({"norm", "norm"}, x), start);
}

constexpr const char* kV2 = R"({"rms_norm_eps": 1e-5})";
constexpr const char* kV3 = R"({"rms_norm_eps": 1e-5, "rope_theta": 500000})";
constexpr const char* kV32 = R"({"rms_norm_eps": 1e-5, "rope_theta": 500000, "tie_word_embeddings": true,
  "rope_scaling": {"rope_type": "llama3", "factor": 32, "low_freq_factor": 1, "high_freq_factor": 4,
                   "original_max_position_embeddings": 8192}})";

}  // namespace

Family family() {
  // clang-format off
  return {"llama", {.architecture = "LlamaForCausalLM"}, config, embed, block, head, {
      //                         dim  layers heads kv  head    ffn  vocabulary
      {"llama3", "debugmodel",   256,   8,    16,  16,   0,    768,      0, kV3},
      {"llama3", "1B",          2048,  16,    32,   8,   0,   8192, 128256, kV32},
      {"llama3", "3B",          3072,  28,    24,   8,   0,   8192, 128256, kV32},
      {"llama3", "8B",          4096,  32,    32,   8,   0,  14336, 128256, kV3},
      {"llama3", "70B",         8192,  80,    64,   8,   0,  28672, 128256, kV3},
      {"llama3", "405B",       16384, 126,   128,   8,   0,  53248, 128256, kV3},
      {"llama2", "debugmodel",   256,   8,    16,  16,   0,    768,      0, kV2},
      {"llama2", "271M",        1024,  16,     8,   8,   0,   2816,  32000, kV2},
      {"llama2", "1B",          2048,  18,    16,  16,   0,   5632,  32000, kV2},
      {"llama2", "7B",          4096,  32,    32,  32,   0,  11008,  32000, kV2},
      {"llama2", "13B",         5120,  40,    40,  40,   0,  13824,  32000, kV2},
      {"llama2", "26B",         5120,  80,    40,  40,   0,  13824,  32000, kV2},
      {"llama2", "70B",         8192,  80,    64,   8,   0,  28672,  32000, kV2}}};
  // clang-format on
}

}  // namespace titan::llama
