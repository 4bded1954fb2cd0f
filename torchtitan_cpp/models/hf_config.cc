#include "torchtitan_cpp/models/hf_config.h"

#include <algorithm>
#include <filesystem>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/files.h"
#include "torchtitan_cpp/base/json.h"
#include "torchtitan_cpp/models/family.h"

namespace titan {
namespace {

// A config that is written by hand may give only the class, or only Llama's sizes.
const Family& family_of(const Json& config) {
  const Json type = config.value("model_type", Json());
  if (!type.is_null()) return find_family(type.is_string() ? type.get<std::string>() : type.dump());
  const Json classes = config.value("architectures", Json());
  for (const Family& family : families()) {
    if (std::count(classes.begin(), classes.end(), family.hf.architecture) > 0) return family;
  }
  for (const char* key :
       {"hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size", "vocab_size"}) {
    if (!config.contains(key)) refuse("model_type is missing, and so is {}", key);
  }
  return find_family(ModelArgs().family);
}

ModelArgs args_of(const Family& family, Json config) {
  ModelArgs args{.family = family.type};
  ConfigKeys keys(ConfigKeys::kRead, config, args);
  keys.unset("quantization_config");
  keys.only("is_causal", {true});
  family.config(keys, args);
  if (args.n_layers > kMostLayers)
    refuse("the model has {} layers; the most is {}", args.n_layers, kMostLayers);
  if (args.n_kv_heads == 0) args.n_kv_heads = args.n_heads;
  if (args.head_dim * args.n_heads == args.dim) args.head_dim = 0;
  return args;
}

}  // namespace

ModelArgs read_hf_config(const std::string& path, std::string_view source) {
  std::error_code ignored;
  const std::string file = std::filesystem::is_directory(path, ignored) ? path + "/config.json" : path;
  Json config;
  try {
    config = parse_json_object(read_small_file(file), file);
  } catch (const Refusal& refusal) {
    refuse("{}: {}", source, refusal.what());
  }
  try {
    return args_of(family_of(config), config);
  } catch (const Refusal& refusal) {
    refuse("{}: {}: {}", source, file, refusal.what());
  }
}

ModelArgs family_args(const Family& family, std::string_view config) {
  return args_of(family, Json::parse(config));
}

std::string write_hf_config(const ModelArgs& args, std::string_view source, int64_t trained_length) {
  const Family& family = find_family(args.family);
  Json config = parse_json_object(source, "config.json");
  ModelArgs written = args;
  ConfigKeys keys(ConfigKeys::kWrite, config, written, trained_length);
  family.config(keys, written);
  config["architectures"] = Json::array({family.hf.architecture});
  config["model_type"] = family.type;
  config.erase("auto_map");  // it names code that is not exported
  return format_json(config);
}

ModelArgs as_exported(ModelArgs args) {
  args.vocab_size = std::max<int64_t>(args.vocab_size, 1);  // the planner may not know it yet
  return family_args(find_family(args.family), write_hf_config(args, "{}", 0));
}

std::vector<std::string> unapplied_dropout(const ModelArgs& args, std::string_view config) {
  Json json = parse_json_object(config, "config.json");
  ModelArgs written = args;
  ConfigKeys keys(ConfigKeys::kWrite, json, written);
  find_family(args.family).config(keys, written);
  return keys.unapplied();
}

}  // namespace titan
