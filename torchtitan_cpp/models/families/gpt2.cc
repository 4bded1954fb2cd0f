// GPT-2: learned positions, LayerNorm, biases everywhere, and a plain feed-forward layer.
#include "torchtitan_cpp/models/family.h"

namespace titan::gpt2 {
namespace {

void config(ConfigKeys& c, ModelArgs& a) {
  a.norm = NormType::kLayerNormWithBias;
  c.alias("n_embd", "hidden_size");
  c.alias("n_layer", "num_hidden_layers");
  c.alias("n_head", "num_attention_heads");
  c.alias("n_positions", "max_position_embeddings");
  c.size("n_embd", a.dim, 768);
  c.size("n_layer", a.n_layers, 12);
  c.size("n_head", a.n_heads, 12);
  c.size("n_inner", a.ffn_dim, 4 * a.dim);
  c.size("n_positions", a.max_positions, 1024);
  c.size("vocab_size", a.vocab_size, 50257);
  c.number("layer_norm_epsilon", a.norm_eps, 1e-5);
  c.flag("tie_word_embeddings", a.tie_embeddings, true);
  c.choice("activation_function", "gelu_new", activation_names());
  c.only("scale_attn_weights", {true});
  c.only("scale_attn_by_inverse_layer_idx", {false});
  c.only("add_cross_attention", {false});
  for (const char* key : {"embd_pdrop", "attn_pdrop", "resid_pdrop"}) c.dropout(key, 0.1);
}

// transformers stores a linear layer of this family with a row per input.
constexpr LinearOptions kConv1d{.bias = true, .packing = {.transposed = true}};

Tensor embed(Layers& l) {
  const Tensor tokens = l.token_embedding("wte");
  return tokens + l.position_embedding("wpe");
}

Tensor attention(Layers& l, Tensor x) {
  const int64_t dim = l.args().dim;
  // One tensor holds all the queries, then all the keys, then all the values.
  const auto project = [&](const char* name, int part) {
    return l.colwise({name, "attn.c_attn"}, x, dim,
                     {.bias = true, .packing = {.part = part, .parts = 3, .run = dim, .transposed = true}});
  };
  const Tensor q = project("attention.wq", 0);
  const Tensor k = project("attention.wk", 1);
  const Tensor v = project("attention.wv", 2);
  return l.rowwise({"attention.wo", "attn.c_proj"}, l.attention(q, k, v), kConv1d);
}

Tensor feed_forward(Layers& l, Tensor x) {
  const Tensor wide = l.colwise({"feed_forward.w1", "mlp.c_fc"}, x, l.args().ffn_dim, kConv1d);
  return l.rowwise({"feed_forward.w2", "mlp.c_proj"}, activation(l.args().text("activation_function"), wide),
                   kConv1d);
}

Tensor block(Layers& l, Tensor x) {
  const Tensor h = x + attention(l, l.norm({"attention_norm", "ln_1"}, x));
  return h + feed_forward(l, l.norm({"ffn_norm", "ln_2"}, h));
}

Tensor head(Layers& l, Tensor x) { return l.output("lm_head", l.norm({"norm", "ln_f"}, x)); }

}  // namespace

Family family() {
  const HfLayout hf{.architecture = "GPT2LMHeadModel",
                    .prefix = "transformer.",
                    .blocks = "h",
                    .buffers = {".attn.bias", ".attn.masked_bias"}};
  // clang-format off
  return {"gpt2", hf, config, embed, block, head, {
      //                      dim  layers heads kv  head   ffn  vocabulary
      {"gpt2", "debugmodel",  256,    8,    8,   8,   0,  1024,     0},
      {"gpt2", "124M",        768,   12,   12,  12,   0,  3072, 50257}}};
  // clang-format on
}

}  // namespace titan::gpt2
