#include "torchtitan_cpp/models/llama_args.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <string>
#include <string_view>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/models/hf_config.h"

namespace titan {
namespace {

struct Flavor {
  std::string_view family;
  std::string_view name;
  int64_t dim, n_layers, n_heads, n_kv_heads, ffn_dim;
  int64_t vocab_size;  // 0: the tokenizer's
  bool is_llama_3_2;   // tied, and with its RoPE scaling
};

constexpr RopeScaling kLlama32Scaling{.factor = 32};

// clang-format off
constexpr std::array<Flavor, 13> kFlavors = {{
    {"llama3", "debugmodel",   256,   8,  16, 16,   768,      0, false},
    {"llama3", "1B",          2048,  16,  32,  8,  8192, 128256, true},
    {"llama3", "3B",          3072,  28,  24,  8,  8192, 128256, true},
    {"llama3", "8B",          4096,  32,  32,  8, 14336, 128256, false},
    {"llama3", "70B",         8192,  80,  64,  8, 28672, 128256, false},
    {"llama3", "405B",       16384, 126, 128,  8, 53248, 128256, false},
    {"llama2", "debugmodel",   256,   8,  16, 16,   768,      0, false},
    {"llama2", "271M",        1024,  16,   8,  8,  2816,  32000, false},
    {"llama2", "1B",          2048,  18,  16, 16,  5632,  32000, false},
    {"llama2", "7B",          4096,  32,  32, 32, 11008,  32000, false},
    {"llama2", "13B",         5120,  40,  40, 40, 13824,  32000, false},
    {"llama2", "26B",         5120,  80,  40, 40, 13824,  32000, false},
    {"llama2", "70B",         8192,  80,  64,  8, 28672,  32000, false},
}};
// clang-format on

// torchtitan names a flavor's document-masked twin by a suffix; the config has turned that into an option.
std::string_view without_mask_suffix(std::string_view flavor) {
  for (const std::string_view suffix : {"_flex", "_flex_attn", "_varlen", "_varlen_attn"}) {
    if (flavor.ends_with(suffix)) return flavor.substr(0, flavor.size() - suffix.size());
  }
  return flavor;
}

bool equal_but_for_case(std::string_view a, std::string_view b) {
  const auto lower = [](unsigned char c) { return std::tolower(c); };
  return std::ranges::equal(a, b, {}, lower, lower);
}

// Leaves head_dim 0.
LlamaArgs flavor_args(const JobConfig::Model& model, int64_t tokenizer_vocab_size) {
  std::string known;
  for (const Flavor& flavor : kFlavors) {
    if (flavor.family != model.name) continue;
    if (equal_but_for_case(flavor.name, without_mask_suffix(model.flavor))) {
      return {.dim = flavor.dim,
              .n_layers = flavor.n_layers,
              .n_heads = flavor.n_heads,
              .n_kv_heads = flavor.n_kv_heads,
              .ffn_dim = flavor.ffn_dim,
              .vocab_size = flavor.vocab_size > 0 ? flavor.vocab_size : tokenizer_vocab_size,
              .rope_theta = model.name == "llama2" ? 10000.0 : 500000.0,
              .rope_scaling = flavor.is_llama_3_2 ? std::optional(kLlama32Scaling) : std::nullopt,
              .tie_embeddings = flavor.is_llama_3_2};
    }
    known += fmt::format("{}{}", known.empty() ? "" : ", ", flavor.name);
  }
  refuse(
      "model.flavor \"{}\" is not a flavor of {}, which has {}; for another shape, name one of these and set "
      "model.dim and the like, or give model.config_path",
      model.flavor, model.name, known);
}

NormType norm_type(const std::string& name) {
  if (name == "layernorm") return NormType::kLayerNorm;
  if (name == "np_layernorm") return NormType::kNonParametricLayerNorm;
  check(name == "rmsnorm", "unknown norm type {}", name);
  return NormType::kRmsNorm;
}

void apply_overrides(const JobConfig& config, LlamaArgs& args) {
  const JobConfig::Model& model = config.model;
  // A model without grouped heads stays that way when only n_heads changes.
  const bool grouped = args.n_kv_heads != args.n_heads;
  args.dim = model.dim.value_or(args.dim);
  args.n_layers = model.n_layers.value_or(args.n_layers);
  args.n_heads = model.n_heads.value_or(args.n_heads);
  args.n_kv_heads = model.n_kv_heads.value_or(grouped ? args.n_kv_heads : args.n_heads);
  args.head_dim = model.head_dim.value_or(args.head_dim);
  args.ffn_dim = model.ffn_dim.value_or(args.ffn_dim);
  args.vocab_size = model.vocab_size.value_or(args.vocab_size);
  args.rope_theta = model.rope_theta.value_or(args.rope_theta);
  args.norm_eps = model.norm_eps.value_or(args.norm_eps);
  args.tie_embeddings = model.tie_embeddings.value_or(args.tie_embeddings);
  if (model.rope_scaling == "none") args.rope_scaling.reset();
  if (model.rope_scaling == "llama3.1") args.rope_scaling = RopeScaling{};
  if (model.rope_scaling == "llama3.2") args.rope_scaling = kLlama32Scaling;
  if (args.norm == NormType::kRmsNorm || config.given.contains("model.norm_type"))
    args.norm = norm_type(model.norm_type);
}

// Sizes and byte counts elsewhere are 64-bit, and must not overflow on the way to the memory check.
void check_size(const LlamaArgs& args) {
  constexpr double kMostParameters = 1e15;
  if (args.n_layers > kMostLayers) refuse("model.n_layers is {}; the most is {}", args.n_layers, kMostLayers);
  const auto real = [](int64_t size) { return static_cast<double>(size); };
  const double heads = 2 * real(args.n_heads + args.n_kv_heads) * real(args.head_dim);
  const double parameters =
      real(args.dim) * (real(args.n_layers) * (heads + 3 * real(args.ffn_dim)) + 2 * real(args.vocab_size));
  if (parameters > kMostParameters) {
    refuse("the model would have {:.1e} parameters, which fit in no memory; check the sizes under [model]",
           parameters);
  }
}

}  // namespace

LlamaArgs resolve_llama_args(const JobConfig& config, int64_t tokenizer_vocab_size, const LlamaArgs* base) {
  const JobConfig::Model& model = config.model;
  LlamaArgs args;
  if (!model.config_path.empty()) {
    args = read_hf_config(model.config_path);
  } else {
    args = base != nullptr ? *base : flavor_args(model, tokenizer_vocab_size);
  }
  apply_overrides(config, args);
  // torchtitan's debugmodel would fail with a larger tokenizer than its own.
  if (config.set_by_dialect.contains("model.vocab_size"))
    args.vocab_size = std::max(args.vocab_size, tokenizer_vocab_size);

  if (args.head_dim == 0) {
    if (args.dim % args.n_heads != 0) {
      refuse("model.n_heads ({}) does not divide model.dim ({}); change one, or set model.head_dim",
             args.n_heads, args.dim);
    }
    args.head_dim = args.dim / args.n_heads;
  }
  if (args.head_dim % 2 != 0) {
    refuse("model.head_dim is {} (unless set, model.dim / model.n_heads), but RoPE needs an even width",
           args.head_dim);
  }
  if (args.n_heads % args.n_kv_heads != 0) {
    refuse("model.n_kv_heads ({}) must divide model.n_heads ({})", args.n_kv_heads, args.n_heads);
  }
  constexpr int64_t kMostIds = 1 << 24;  // the loss compares ids as float32
  if (args.vocab_size > kMostIds) refuse("model.vocab_size is {}; the most is {}", args.vocab_size, kMostIds);
  if (args.vocab_size < tokenizer_vocab_size) {
    refuse(
        "the model's vocabulary ({}) is smaller than the tokenizer's ({}); give the model's own tokenizer as "
        "model.tokenizer_path, or, if no weights are loaded, raise model.vocab_size",
        args.vocab_size, tokenizer_vocab_size);
  }
  check_size(args);
  return args;
}

}  // namespace titan
