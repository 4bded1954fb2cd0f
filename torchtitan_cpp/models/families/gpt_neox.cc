// GPT-NeoX, and so Pythia: LayerNorm, biases, RoPE on the first part of each head, and a plain feed-forward
// layer, which by default runs beside attention instead of after it.
#include "torchtitan_cpp/models/family.h"

namespace titan::gpt_neox {
namespace {

void config(ConfigKeys& c, ModelArgs& a) {
  a.norm = NormType::kLayerNormWithBias;
  c.size("hidden_size", a.dim, 6144);
  c.size("num_hidden_layers", a.n_layers, 44);
  c.size("num_attention_heads", a.n_heads, 64);
  c.size("intermediate_size", a.ffn_dim, 24576);
  c.size("vocab_size", a.vocab_size, 50432);
  c.number("layer_norm_eps", a.norm_eps, 1e-5);
  c.flag("tie_word_embeddings", a.tie_embeddings, false);
  c.rope({.context = 2048, .theta_key = "rotary_emb_base", .fraction_key = "rotary_pct", .fraction = 0.25});
  c.setting("use_parallel_residual", true);
  c.setting("attention_bias", true);
  c.choice("hidden_act", "gelu", activation_names());
  c.only("attention_dropout", {0.0});
  c.only("hidden_dropout", {0.0});
}

Tensor embed(Layers& l) { return l.token_embedding("embed_in"); }

Tensor attention(Layers& l, Tensor x) {
  const ModelArgs& a = l.args();
  const bool bias = a.is_on("attention_bias");
  // One tensor holds the first head's queries, keys and values, then the second's.
  const auto project = [&](const char* name, int part) {
    return l.colwise({name, "attention.query_key_value"}, x, a.dim,
                     {.bias = bias, .packing = {.part = part, .parts = 3, .run = a.head_dim}});
  };
  const Tensor q = l.rope(project("attention.wq", 0));
  const Tensor k = l.rope(project("attention.wk", 1));
  const Tensor v = project("attention.wv", 2);
  return l.rowwise({"attention.wo", "attention.dense"}, l.attention(q, k, v), {.bias = bias});
}

Tensor feed_forward(Layers& l, Tensor x) {
  const ModelArgs& a = l.args();
  const Tensor wide = l.colwise({"feed_forward.w1", "mlp.dense_h_to_4h"}, x, a.ffn_dim, {.bias = true});
  return l.rowwise({"feed_forward.w2", "mlp.dense_4h_to_h"}, activation(a.text("hidden_act"), wide),
                   {.bias = true});
}

Tensor block(Layers& l, Tensor x) {
  const Tensor h = x + attention(l, l.norm({"attention_norm", "input_layernorm"}, x));
  const Tensor input = l.args().is_on("use_parallel_residual") ? x : h;
  return h + feed_forward(l, l.norm({"ffn_norm", "post_attention_layernorm"}, input));
}

Tensor head(Layers& l, Tensor x) { return l.output("embed_out", l.norm({"norm", "final_layer_norm"}, x)); }

}  // namespace

Family family() {
  const HfLayout hf{.architecture = "GPTNeoXForCausalLM",
                    .prefix = "gpt_neox.",
                    .buffers = {"rotary_emb.", ".attention.bias", ".attention.masked_bias"}};
  // clang-format off
  return {"gpt_neox", hf, config, embed, block, head, {
      //                        dim  layers heads kv  head   ffn  vocabulary
      {"pythia", "debugmodel",  256,    8,    8,   8,   0,  1024,     0},
      {"pythia", "70M",         512,    6,    8,   8,   0,  2048, 50304},
      {"pythia", "160M",        768,   12,   12,  12,   0,  3072, 50304},
      {"pythia", "410M",       1024,   24,   16,  16,   0,  4096, 50304},
      {"pythia", "1B",         2048,   16,    8,   8,   0,  8192, 50304}}};
  // clang-format on
}

}  // namespace titan::gpt_neox
