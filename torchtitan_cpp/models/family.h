// A family of models: one file in families/, and a line in families/registry.inc. docs/extending.md shows how
// to add one.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "torchtitan_cpp/models/config_keys.h"
#include "torchtitan_cpp/models/layers.h"

namespace titan {

// A shape that model.name and model.flavor select.
struct Flavor {
  std::string_view series;  // model.name
  std::string_view name;
  int64_t dim, n_layers, n_heads, n_kv_heads;
  int64_t head_dim;  // 0: dim / n_heads
  int64_t ffn_dim;
  int64_t vocab_size;                // 0: the tokenizer's
  std::string_view settings = "{}";  // the rest of its config.json
};

// What a family's Hugging Face folders share.
struct HfLayout {
  std::string architecture;       // the class in transformers
  std::string prefix = "model.";  // of all names but the output layer's; a folder may leave it out
  std::string blocks = "layers";
  // Parts of the names of tensors that are not weights, such as masks. Older folders have them.
  std::vector<std::string> buffers = {"rotary_emb."};
};

struct Family {
  std::string type;  // model_type
  HfLayout hf;
  void (*config)(ConfigKeys&, ModelArgs&);
  Tensor (*embed)(Layers&);
  Tensor (*block)(Layers&, Tensor x);
  Tensor (*head)(Layers&, Tensor x);  // gives the logits
  std::vector<Flavor> flavors;
};

#define TITAN_FAMILY(name) \
  namespace name {         \
  Family family();         \
  }
#include "torchtitan_cpp/models/families/registry.inc"
#undef TITAN_FAMILY

std::span<const Family> families();

// Each refuses what it does not know, and lists what it does.
const Family& find_family(std::string_view type);
std::pair<const Family*, const Flavor*> find_flavor(std::string_view series, std::string_view name);
void refuse_unknown_series(std::string_view series);

}  // namespace titan
