// Qwen3: a Llama that normalises each head's queries and keys before RoPE. Its heads are 128 wide, whatever
// the model's width.
#include "torchtitan_cpp/models/family.h"

namespace titan::qwen3 {
namespace {

void config(ConfigKeys& c, ModelArgs& a) {
  c.size("hidden_size", a.dim, 4096);
  c.size("num_hidden_layers", a.n_layers, 32);
  c.size("num_attention_heads", a.n_heads, 32);
  c.size_or_null("num_key_value_heads", a.n_kv_heads, 32);
  c.size_or_null("head_dim", a.head_dim, 128);
  c.size("intermediate_size", a.ffn_dim, 22016);
  c.size("vocab_size", a.vocab_size, 151936);
  c.number("rms_norm_eps", a.norm_eps, 1e-6);
  c.flag("tie_word_embeddings", a.tie_embeddings, false);
  c.rope({.context = 32768});
  c.layer_windows(4096, 28);
  c.setting("attention_bias", false);
  c.only("hidden_act", {"silu", "swish"});
  c.only("attention_dropout", {0.0});
}

Tensor embed(Layers& l) { return l.token_embedding("embed_tokens"); }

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

  return h + l.gated_mlp(l.norm({"ffn_norm", "post_attention_layernorm"}, h));
}

Tensor head(Layers& l, Tensor x) { return l.output("lm_head", l.norm({"norm", "norm"}, x)); }

constexpr const char* kUntied = R"({"rope_theta": 1000000})";
constexpr const char* kTied = R"({"rope_theta": 1000000, "tie_word_embeddings": true})";

}  // namespace

Family family() {
  // clang-format off
  return {"qwen3", {.architecture = "Qwen3ForCausalLM"}, config, embed, block, head, {
      //                       dim  layers heads kv  head    ffn  vocabulary
      {"qwen3", "debugmodel",  256,    8,   16,   8,  32,    768,      0, kTied},
      {"qwen3", "0.6B",       1024,   28,   16,   8, 128,   3072, 151936, kTied},
      {"qwen3", "1.7B",       2048,   28,   16,   8, 128,   6144, 151936, kTied},
      {"qwen3", "4B",         2560,   36,   32,   8, 128,   9728, 151936, kTied},
      {"qwen3", "8B",         4096,   36,   32,   8, 128,  12288, 151936, kUntied},
      {"qwen3", "14B",        5120,   40,   40,   8, 128,  17408, 151936, kUntied},
      {"qwen3", "32B",        5120,   64,   64,   8, 128,  25600, 151936, kUntied}}};
  // clang-format on
}

}  // namespace titan::qwen3
