// Mixtral: a Mistral whose feed-forward layers are mixtures of a few large experts.
#include "torchtitan_cpp/graph/ops/routing.h"
#include "torchtitan_cpp/models/family.h"

namespace titan::mixtral {
namespace {

void config(ConfigKeys& c, ModelArgs& a) {
  c.size("hidden_size", a.dim, 4096);
  c.size("num_hidden_layers", a.n_layers, 32);
  c.size("num_attention_heads", a.n_heads, 32);
  c.size_or_null("num_key_value_heads", a.n_kv_heads, 8);
  c.size_or_null("head_dim", a.head_dim);
  c.size("intermediate_size", a.ffn_dim, 14336);
  c.size("vocab_size", a.vocab_size, 32000);
  c.number("rms_norm_eps", a.norm_eps, 1e-5);
  c.flag("tie_word_embeddings", a.tie_embeddings, false);
  c.rope({.context = 131072, .theta = 1000000});
  c.size_or_null("sliding_window", a.sliding_window);
  c.alias("num_local_experts", "num_experts");
  c.experts("num_local_experts", 8, 2);
  c.only("router_jitter_noise", {0.0});
  c.only("hidden_act", {"silu", "swish"});
  c.only("attention_dropout", {0.0});
}

Tensor embed(Layers& l) { return l.token_embedding("embed_tokens"); }

Tensor block(Layers& l, Tensor x) {
  const ModelArgs& a = l.args();

  const Tensor n = l.norm({"attention_norm", "input_layernorm"}, x);
  const Tensor q = l.rope(l.colwise({"attention.wq", "self_attn.q_proj"}, n, a.n_heads * a.head_dim));
  const Tensor k = l.rope(l.colwise({"attention.wk", "self_attn.k_proj"}, n, a.n_kv_heads * a.head_dim));
  const Tensor v = l.colwise({"attention.wv", "self_attn.v_proj"}, n, a.n_kv_heads * a.head_dim);
  const Tensor h = x + l.rowwise({"attention.wo", "self_attn.o_proj"}, l.attention(q, k, v));

  const Tensor m = l.norm({"ffn_norm", "post_attention_layernorm"}, h);
  const Tensor gates = l.choose_experts(softmax(l.router("block_sparse_moe.gate", m)), true);
  return h + l.experts({"block_sparse_moe", "w1", "w3", "w2"}, m, gates, a.ffn_dim);
}

Tensor head(Layers& l, Tensor x) { return l.output("lm_head", l.norm({"norm", "norm"}, x)); }

}  // namespace

Family family() {
  // clang-format off
  return {"mixtral", {.architecture = "MixtralForCausalLM"}, config, embed, block, head, {
      //                         dim  layers heads kv  head    ffn  vocabulary
      {"mixtral", "debugmodel",  256,    8,   16,   8,   0,    384,     0, R"({"num_local_experts": 4})"},
      {"mixtral", "8x7B",       4096,   32,   32,   8,   0,  14336, 32000, R"({"router_aux_loss_coef": 0.02})"},
      {"mixtral", "8x22B",      6144,   56,   48,   8,   0,  16384, 32000}}};
  // clang-format on
}

}  // namespace titan::mixtral
