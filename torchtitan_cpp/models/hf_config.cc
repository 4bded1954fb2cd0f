#include "torchtitan_cpp/models/hf_config.h"

#include <filesystem>
#include <limits>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/files.h"
#include "torchtitan_cpp/base/json.h"

namespace titan {
namespace {

// Null for a key that is absent or null.
const Json* find(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

const Json& require(const Json& object, const char* key) {
  const Json* value = find(object, key);
  if (value == nullptr) refuse("{} is missing", key);
  return *value;
}

int64_t size(const Json& object, const char* key) {
  const Json& value = require(object, key);
  if (!value.is_number_integer() || value < 1 || value > std::numeric_limits<int32_t>::max()) {
    refuse("{} must be a positive integer, not {}", key, value.dump());
  }
  return value.get<int64_t>();
}

double positive(const Json& object, const char* key) {
  const Json& value = require(object, key);
  if (!value.is_number() || value.get<double>() <= 0) refuse("{} must be above 0, not {}", key, value.dump());
  return value.get<double>();
}

void require_if_present(const Json& object, const char* key, const Json& wanted) {
  const Json* value = find(object, key);
  if (value != nullptr && *value != wanted) {
    refuse("{} is {}, but only {} is supported", key, value->dump(), wanted.dump());
  }
}

void refuse_other_architectures(const Json& config) {
  require_if_present(config, "model_type", "llama");
  if (config.value("hidden_act", Json()) != "swish") require_if_present(config, "hidden_act", "silu");
  require_if_present(config, "attention_bias", false);
  require_if_present(config, "mlp_bias", false);
  require_if_present(config, "attention_dropout", 0);
  require_if_present(config, "partial_rotary_factor", 1);
  require_if_present(config, "rope_interleaved", false);
  require_if_present(config, "sliding_window", nullptr);
  require_if_present(config, "quantization_config", nullptr);
}

// `rope` is rope_scaling, or since transformers 5 rope_parameters, which also holds the base.
void read_rope(const Json& rope, LlamaArgs& args) {
  if (!rope.is_object()) refuse("the RoPE settings must be an object, not {}", rope.dump());
  require_if_present(rope, "partial_rotary_factor", 1);
  if (find(rope, "rope_theta") != nullptr) args.rope_theta = positive(rope, "rope_theta");
  const Json* type = find(rope, find(rope, "rope_type") != nullptr ? "rope_type" : "type");
  if (type == nullptr ? find(rope, "factor") == nullptr : *type == "default") return;
  if (type == nullptr || *type != "llama3") {
    refuse("the RoPE scaling is {}, but only the rope_type \"llama3\" is supported", rope.dump());
  }
  const RopeScaling scaling{positive(rope, "factor"), positive(rope, "low_freq_factor"),
                            positive(rope, "high_freq_factor"),
                            size(rope, "original_max_position_embeddings")};
  if (scaling.high_freq_factor <= scaling.low_freq_factor)
    refuse("high_freq_factor must exceed low_freq_factor");
  args.rope_scaling = scaling;
}

// A key that is left out has the default of transformers' LlamaConfig.
LlamaArgs args_of(const Json& config) {
  refuse_other_architectures(config);
  LlamaArgs args{.dim = size(config, "hidden_size"),
                 .n_layers = size(config, "num_hidden_layers"),
                 .n_heads = size(config, "num_attention_heads"),
                 .ffn_dim = size(config, "intermediate_size"),
                 .vocab_size = size(config, "vocab_size"),
                 .rope_theta = 10000,
                 .norm_eps = 1e-6};
  if (args.n_layers > kMostLayers)
    refuse("num_hidden_layers is {}; the most is {}", args.n_layers, kMostLayers);
  const auto has = [&](const char* key) { return find(config, key) != nullptr; };
  args.n_kv_heads = has("num_key_value_heads") ? size(config, "num_key_value_heads") : args.n_heads;
  if (has("head_dim") && size(config, "head_dim") * args.n_heads != args.dim)
    args.head_dim = size(config, "head_dim");
  if (has("rms_norm_eps")) args.norm_eps = positive(config, "rms_norm_eps");
  if (has("rope_theta")) args.rope_theta = positive(config, "rope_theta");
  for (const char* key : {"rope_parameters", "rope_scaling"}) {
    if (has(key)) read_rope(config.at(key), args);
  }
  if (const Json* tied = find(config, "tie_word_embeddings")) {
    if (!tied->is_boolean()) refuse("tie_word_embeddings must be true or false, not {}", tied->dump());
    args.tie_embeddings = tied->get<bool>();
  }
  return args;
}

}  // namespace

LlamaArgs read_hf_config(const std::string& path, std::string_view source) {
  std::error_code ignored;
  const std::string file = std::filesystem::is_directory(path, ignored) ? path + "/config.json" : path;
  Json config;
  try {
    config = parse_json_object(read_small_file(file), file);
  } catch (const Refusal& refusal) {
    refuse("{}: {}", source, refusal.what());
  }
  try {
    return args_of(config);
  } catch (const Refusal& refusal) {
    refuse("{}: {}: {}", source, file, refusal.what());
  }
}

}  // namespace titan
