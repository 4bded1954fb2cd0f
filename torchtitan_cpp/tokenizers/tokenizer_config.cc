#include "torchtitan_cpp/tokenizers/tokenizer_config.h"

#include <unistd.h>

#include <filesystem>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/files.h"
#include "torchtitan_cpp/base/json.h"
#include "torchtitan_cpp/tokenizers/tokenizer.h"
#include "torchtitan_cpp/tokenizers/tokenizer_json.h"

namespace titan {
namespace {

namespace fs = std::filesystem;

std::string path_beside(const std::string& path, std::string_view name) {
  return path.substr(0, path.rfind('/') + 1).append(name);
}

// An empty object if there is no such file. Not simdjson: these files often hold an integer of 31 digits,
// which it refuses.
Json read_config(const std::string& path) {
  return access(path.c_str(), F_OK) == 0 ? parse_json_object(read_small_file(path), path) : Json::object();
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

// Llama 3 keeps its tiktoken file under original/, and the rest above it.
fs::path side_folder(const std::string& path) {
  return fs::is_directory(path) ? fs::path(path) : fs::absolute(path).parent_path();
}

bool starts_text_with(const Json& processor, int32_t id) {
  if (!processor.is_object()) return false;
  for (const Json& inner : processor.value("processors", Json::array())) {
    if (starts_text_with(inner, id)) return true;
  }
  if (processor.contains("cls")) return processor.at("cls").at(1) == id;
  const Json name = processor.value("/single/0/SpecialToken/id"_json_pointer, Json());
  return name.is_string() && processor.at("special_tokens").at(name.get<std::string>()).at("ids").at(0) == id;
}

// transformers goes by the post-processor, except that its Llama classes rebuild that from add_bos_token.
bool transformers_adds_bos(const std::string& file, const Json& config, int32_t bos) {
  const Json asked = config.value("add_bos_token", Json());
  const MappedFile content(file);
  if (!looks_like_json(decode_text(content.bytes().substr(0, 64), file))) return asked != false;
  if (asked.is_boolean() && config.value("tokenizer_class", Json()).dump().starts_with("\"Llama"))
    return asked;
  return asked == true || post_processor_adds(content.bytes(), bos);
}

}  // namespace

bool post_processor_adds(std::string_view content, int32_t id) {
  return starts_text_with(parse_json_object(content, kTokenizerJsonFile).value("post_processor", Json()), id);
}

BosAndEos configured_bos_and_eos(const std::string& tokenizer_path) {
  return {find_reference(tokenizer_path, "bos_token"), find_reference(tokenizer_path, "eos_token")};
}

std::string gather_tokenizer_config(const std::string& tokenizer_path) {
  Json config = read_config(path_beside(tokenizer_path, kTokenizerConfigFile));
  for (const std::string key : {"bos_token", "eos_token"}) {
    const TokenReference reference = find_reference(tokenizer_path, key);
    config.erase(key + "_id");
    if (const auto* name = std::get_if<std::string>(&reference)) config[key] = *name;
    if (const auto* id = std::get_if<int64_t>(&reference)) config[key + "_id"] = *id;
  }
  const std::string chat_template = path_beside(tokenizer_path, "chat_template.jinja");
  if (access(chat_template.c_str(), F_OK) == 0) config["chat_template"] = read_small_file(chat_template);
  return format_json(config);
}

std::map<std::string, std::string> read_tokenizer_side_files(const std::string& path) {
  if (path.empty()) return {};
  const fs::path folder = side_folder(path);
  std::vector<std::string> names = {kTokenizerConfigFile, "special_tokens_map.json", "chat_template.jinja"};
  std::error_code missing;
  for (const fs::directory_entry& entry :
       fs::directory_iterator(folder / "additional_chat_templates", missing))
    names.push_back(entry.path().lexically_relative(folder));
  std::map<std::string, std::string> files;
  for (const std::string& name : names) {
    if (fs::is_regular_file(folder / name)) files[name] = read_small_file(folder / name);
  }
  return files;
}

TokenizerConventions read_tokenizer_conventions(const std::string& path, int32_t bos) {
  if (path.empty()) return {};
  const std::string config_path = side_folder(path) / kTokenizerConfigFile;
  const Json config = read_config(config_path);
  try {
    TokenizerConventions conventions{
        .denies_bos = config.contains("bos_token") && config["bos_token"].is_null(),
        .adds_bos = transformers_adds_bos(tokenizer_file(path), config, bos)};
    const Json templates = config.value("chat_template", Json());
    if (templates.is_string()) conventions.chat_templates = templates;
    for (const Json& named : templates.is_array() ? templates : Json::array())
      conventions.chat_templates += named.at("template").get<std::string>();
    for (const auto& [name, content] : read_tokenizer_side_files(path)) {
      if (name.ends_with(".jinja")) conventions.chat_templates += content;
    }
    const Json added = config.value("added_tokens_decoder", Json::object());
    for (const auto& [id, token] : added.items())
      conventions.largest_added_id = std::max<int64_t>(conventions.largest_added_id, std::atoll(id.c_str()));
    return conventions;
  } catch (const Json::exception& error) {
    refuse("{} or the tokenizer beside it is damaged: {}", config_path, error.what());
  }
}

}  // namespace titan
