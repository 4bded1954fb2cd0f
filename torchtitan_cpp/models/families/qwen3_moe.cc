// Qwen3-MoE: a Qwen3 whose feed-forward layers, or some of them, are mixtures of many small experts.
#include "torchtitan_cpp/graph/ops/routing.h"
#include "torchtitan_cpp/models/family.h"

namespace titan::qwen3_moe {
namespace {

void config(ConfigKeys& c, ModelArgs& a) {
  c.size("hidden_size", a.dim, 2048);
  c.size("num_hidden_layers", a.n_layers, 24);
  c.size("num_attention_heads", a.n_heads, 32);
  c.size_or_null("num_key_value_heads", a.n_kv_heads, 4);
  c.size_or_null("head_dim", a.head_dim);
  c.size("intermediate_size", a.ffn_dim, 6144);
  c.size("moe_intermediate_size", a.expert_dim, 768);
  c.size("vocab_size", a.vocab_size, 151936);
  c.number("rms_norm_eps", a.norm_eps, 1e-6);
  c.flag("tie_word_embeddings", a.tie_embeddings, false);
  c.rope({.context = 32768});
  c.switched_window(4096);
  c.alias("num_experts", "num_local_experts");
  c.experts("num_experts", 128, 8);
  c.dense_layers();
  c.setting("norm_topk_prob", false);
  c.setting("attention_bias", false);
  c.only("hidden_act", {"silu", "swish"});
  c.only("attention_dropout", {0.0});
}

Tensor embed(Layers& l) { return l.token_embedding("embed_tokens"); }

Tensor feed_forward(Layers& l, Tensor x) {
  if (!l.has_experts()) return l.gated_mlp(x);
  const Tensor gates = l.choose_experts(softmax(l.router("mlp.gate", x)), l.args().is_on("norm_topk_prob"));
  return l.experts({"mlp"}, x, gates, l.args().expert_dim);
}

Tensor block(Layers& l, Tensor x) {
  const ModelArgs& a = l.args();
  const LinearOptions biased{.bias = a.is_on("attention_bias")};

  const Tensor n = l.norm({"attention_norm", "input_layernorm"}, x);
  Tensor q = l.colwise({"attention.wq", "self_attn.q_proj"}, n, a.n_heads * a.head_dim, biased);
  q = l.rope(l.head_norm({"attention.q_norm", "self_attn.q_norm"}, q));
  Tensor k = l.colwise({"attention.wk", "self_attn.k_proj"}, n, a.n_kv_heads * a.head_dim, biased);
  k = l.rope(l.head_norm({"attention.k_norm", "self_attn.k_norm"}, k));
  const Tensor v = l.colwise({"attention.wv", "self_attn.v_proj"}, n, a.n_kv_heads * a.head_dim, biased);
  const Tensor h = x + l.rowwise({"attention.wo", "self_attn.o_proj"}, l.attention(q, k, v), biased);

  return h + feed_forward(l, l.norm({"ffn_norm", "post_attention_layernorm"}, h));
}

Tensor head(Layers& l, Tensor x) { return l.output("lm_head", l.norm({"norm", "norm"}, x)); }

constexpr const char* kDebug = R"({"rope_theta": 1000000, "norm_topk_prob": true, "num_experts": 8,
    "num_experts_per_tok": 2, "moe_intermediate_size": 256})";
constexpr const char* k30B = R"({"rope_theta": 1000000, "norm_topk_prob": true})";
constexpr const char* k235B =
    R"({"rope_theta": 1000000, "norm_topk_prob": true, "moe_intermediate_size": 1536})";

}  // namespace

// The series is torchtitan's. Its own debugmodel is dense, so ours needs model.name = "qwen3_moe".
Family family() {
  // clang-format off
  return {"qwen3_moe", {.architecture = "Qwen3MoeForCausalLM"}, config, embed, block, head, {
      //                           dim  layers heads kv  head    ffn  vocabulary
      {"qwen3", "debugmodel",      256,    8,   16,   8,  32,    768,      0, kDebug},
      {"qwen3", "debugmodel_moe",  256,    8,   16,   8,  32,    768,      0, kDebug},
      {"qwen3", "30B-A3B",        2048,   48,   32,   4, 128,   6144, 151936, k30B},
      {"qwen3", "235B-A22B",      4096,   94,   64,   4, 128,  12288, 151936, k235B}}};
  // clang-format on
}

}  // namespace titan::qwen3_moe
