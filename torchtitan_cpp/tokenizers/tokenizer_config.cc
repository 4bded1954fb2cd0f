#include "torchtitan_cpp/tokenizers/tokenizer_config.h"

#include <unistd.h>

#include <nlohmann/json.hpp>
#include <optional>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/files.h"

namespace titan {
namespace {

// Not simdjson: these files often hold an integer of 31 digits, which it refuses.
using Json = nlohmann::json;

constexpr int kDeepestConfig = 32;

std::string path_beside(const std::string& path, std::string_view name) {
  return path.substr(0, path.rfind('/') + 1).append(name);
}

// An empty object if there is no such file.
Json read_config(const std::string& path) {
  if (access(path.c_str(), F_OK) != 0) return Json::object();
  const std::string content = read_file(path);
  if (content.starts_with("version https://git-lfs")) {
    refuse("{} is a Git LFS pointer; run `git lfs pull` in its folder", path);
  }
  try {
    Json config = Json::parse(content, [&](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
      if (depth > kDeepestConfig) refuse("{} is nested more than {} deep", path, kDeepestConfig);
      return true;
    });
    if (!config.is_object()) refuse("{} is not a JSON object", path);
    return config;
  } catch (const Json::exception& error) {
    refuse("{} is not valid JSON: {}", path, error.what());
  }
}

// A name is a string or an object's "content". Of a list of ids, the first is the one that ends a document.
TokenReference reference_in(const Json& config, const std::string& key, const std::string& path) {
  Json name = config.value(key, Json());
  if (name.is_object()) name = name.value("content", Json(false));
  if (name.is_string()) return name.get<std::string>();
  Json id = config.value(key + "_id", Json());
  if (id.is_array() && !id.empty()) id = Json(id.front());
  if (!name.is_null() || !(id.is_null() || id.is_number_integer()))
    refuse("{}: {} is not a token", path, key);
  return id.is_null() ? TokenReference() : id.get<int64_t>();
}

TokenReference find_reference(const std::string& tokenizer_path, const std::string& key) {
  for (const char* name : {kTokenizerConfigFile, "special_tokens_map.json", "config.json"}) {
    const std::string path = path_beside(tokenizer_path, name);
    TokenReference reference = reference_in(read_config(path), key, path);
    if (!std::holds_alternative<std::monostate>(reference)) return reference;
  }
  return {};
}

Json config_with(const std::string& tokenizer_path, const BosAndEos& markers) {
  Json config = read_config(path_beside(tokenizer_path, kTokenizerConfigFile));
  const auto set = [&](const std::string& key, const TokenReference& reference) {
    config.erase(key + "_id");
    if (const auto* name = std::get_if<std::string>(&reference)) config[key] = *name;
    if (const auto* id = std::get_if<int64_t>(&reference)) config[key + "_id"] = *id;
  };
  set("bos_token", markers.bos);
  set("eos_token", markers.eos);
  const std::string chat_template = path_beside(tokenizer_path, "chat_template.jinja");
  if (access(chat_template.c_str(), F_OK) == 0) config["chat_template"] = read_file(chat_template);
  return config;
}

std::string format_config(const Json& config) {
  return config.dump(2, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

BosAndEos configured_bos_and_eos(const std::string& tokenizer_path) {
  return {find_reference(tokenizer_path, "bos_token"), find_reference(tokenizer_path, "eos_token")};
}

std::string gather_tokenizer_config(const std::string& tokenizer_path) {
  return format_config(config_with(tokenizer_path, configured_bos_and_eos(tokenizer_path)));
}

std::string exported_tokenizer_config(const std::string& tokenizer_path, const std::string& bos,
                                      const std::string& eos) {
  Json config = config_with(tokenizer_path, {bos, eos});
  config["tokenizer_class"] = "PreTrainedTokenizerFast";
  config.erase("auto_map");
  if (!config.contains("model_input_names")) {
    config["model_input_names"] = Json::array({"input_ids", "attention_mask"});
  }
  return format_config(config);
}

}  // namespace titan
