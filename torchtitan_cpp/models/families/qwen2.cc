// Qwen2 and 2.5: a Llama whose queries, keys and values have biases, and whose later blocks may attend within
// a window.
#include "torchtitan_cpp/models/family.h"

namespace titan::qwen2 {
namespace {

void config(ConfigKeys& c, ModelArgs& a) {
  c.size("hidden_size", a.dim, 4096);
  c.size("num_hidden_layers", a.n_layers, 32);
  c.size("num_attention_heads", a.n_heads, 32);
  c.size_or_null("num_key_value_heads", a.n_kv_heads, 32);
  c.size_or_null("head_dim", a.head_dim);
  c.size("intermediate_size", a.ffn_dim, 22016);
  c.size("vocab_size", a.vocab_size, 151936);
  c.number("rms_norm_eps", a.norm_eps, 1e-6);
  c.flag("tie_word_embeddings", a.tie_embeddings, false);
  c.rope({.context = 32768});
  c.layer_windows(4096, 28);
  c.only("hidden_act", {"silu", "swish"});
  c.only("attention_dropout", {0.0});
}

Tensor embed(Layers& l) { return l.token_embedding("embed_tokens"); }

Tensor block(Layers& l, Tensor x) {
  const ModelArgs& a = l.args();
  const LinearOptions biased{.bias = true};

  const Tensor n = l.norm({"attention_norm", "input_layernorm"}, x);
  const Tensor q = l.rope(l.colwise({"attention.wq", "self_attn.q_proj"}, n, a.n_heads * a.head_dim, biased));
  const Tensor k =
      l.rope(l.colwise({"attention.wk", "self_attn.k_proj"}, n, a.n_kv_heads * a.head_dim, biased));
  const Tensor v = l.colwise({"attention.wv", "self_attn.v_proj"}, n, a.n_kv_heads * a.head_dim, biased);
  const Tensor h = x + l.rowwise({"attention.wo", "self_attn.o_proj"}, l.attention(q, k, v));

  return h + l.gated_mlp(l.norm({"ffn_norm", "post_attention_layernorm"}, h));
}

Tensor head(Layers& l, Tensor x) { return l.output("lm_head", l.norm({"norm", "norm"}, x)); }

constexpr const char* kUntied = R"({"rope_theta": 1000000})";
constexpr const char* kTied = R"({"rope_theta": 1000000, "tie_word_embeddings": true})";

}  // namespace

Family family() {
  // clang-format off
  return {"qwen2", {.architecture = "Qwen2ForCausalLM"}, config, embed, block, head, {
      //                       dim  layers heads kv  head    ffn  vocabulary
      {"qwen2", "debugmodel",  256,    8,   16,   8,   0,    768,      0, kUntied},
      {"qwen2", "0.5B",        896,   24,   14,   2,   0,   4864, 151936, kTied},
      {"qwen2", "1.5B",       1536,   28,   12,   2,   0,   8960, 151936, kTied},
      {"qwen2", "7B",         3584,   28,   28,   4,   0,  18944, 152064, kUntied}}};
  // clang-format on
}

}  // namespace titan::qwen2
