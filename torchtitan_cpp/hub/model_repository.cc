#include "torchtitan_cpp/hub/model_repository.h"

#include <simdjson.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <utility>

#include "torchtitan_cpp/base/files.h"

namespace titan {
namespace {

namespace fs = std::filesystem;

constexpr std::array kTokenizerFiles = {"tokenizer.json", "tokenizer.model", "original/tokenizer.model"};

// Whether it stays inside any folder that it is joined to.
bool is_plain_path(const std::string& name) {
  const std::string framed = "/" + name + "/";
  return std::ranges::none_of(name, [](unsigned char c) { return c < ' '; }) &&
         framed.find("//") == std::string::npos && framed.find("/./") == std::string::npos &&
         framed.find("/../") == std::string::npos;
}

std::set<std::string> shards_in(const std::string& index) {
  std::set<std::string> shards;
  try {
    simdjson::dom::parser parser;
    for (const auto [tensor, file] : simdjson::dom::object(parser.parse(read_file(index))["weight_map"])) {
      shards.emplace(std::string_view(file));
    }
  } catch (const simdjson::simdjson_error& error) {
    refuse("{} is not an index of safetensors files: {}", index, error.what());
  }
  return shards;
}

// Another process may make the same link meanwhile.
void link_to(const fs::path& blob, const fs::path& link) {
  create_folder(link.parent_path());
  const fs::path target = blob.lexically_relative(link.parent_path());
  std::error_code error;
  fs::create_symlink(target, link, error);
  if (error && !fs::exists(link)) {
    refuse("cannot create the link {}: {}; --to=FOLDER needs no links", link.string(), error.message());
  }
}

}  // namespace

std::string repository_cache(const Hub& hub, std::string name) {
  if (const size_t slash = name.find('/'); slash != std::string::npos) name.replace(slash, 1, "--");
  return fmt::format("{}/models--{}", hub.cache(), name);
}

ModelRepository::ModelRepository(Options options) : options_(std::move(options)) {
  const std::string& name = options_.name;
  if (!is_plain_path(name) || percent_encode(name, true) != name || std::ranges::count(name, '/') > 1) {
    refuse("\"{}\" is not a repository's name, such as meta-llama/Llama-3.1-8B", name);
  }
  if (!is_plain_path(options_.revision)) refuse("\"{}\" is not a branch, tag or commit", options_.revision);

  const std::string listing =
      hub_.get(fmt::format("/api/models/{}/revision/{}", name, percent_encode(options_.revision, false)));
  try {
    simdjson::dom::parser parser;
    const simdjson::dom::element root = parser.parse(listing);
    commit_ = std::string_view(root["sha"]);
    for (const simdjson::dom::element file : simdjson::dom::array(root["siblings"])) {
      files_.emplace(std::string_view(file["rfilename"]));
    }
  } catch (const simdjson::simdjson_error& error) {
    refuse("the hub's answer about {} is not a list of files ({}); check HF_ENDPOINT", name, error.what());
  }
  if (!is_hash(commit_, 40)) refuse("the hub's answer about {} names no commit; check HF_ENDPOINT", name);

  folder_ = options_.folder;
  if (!folder_.empty()) return;
  cache_ = repository_cache(hub_, name);
  folder_ = fmt::format("{}/snapshots/{}", cache_, commit_);
}

void ModelRepository::download(const std::string& file) {
  if (!files_.contains(file) || !is_plain_path(file)) refuse("{} has no {}", options_.name, file);
  if (!downloaded_.insert(file).second) return;
  const std::string route =
      fmt::format("/{}/resolve/{}/{}", options_.name, commit_, percent_encode(file, true));
  const fs::path path = fs::path(folder_) / file;
  if (cache_.empty()) {
    hub_.update(route, path);
    return;
  }
  // Commits share a blob while the file stays the same.
  if (!fs::exists(path)) {
    const std::string hash = hub_.content_hash(route);
    const fs::path blob = hash.empty() ? path : fs::path(cache_) / "blobs" / hash;
    hub_.download(route, blob);
    if (blob != path) link_to(blob, path);
  }
  const fs::path reference = fs::path(cache_) / "refs" / options_.revision;
  if (options_.revision != commit_ && (!fs::exists(reference) || read_file(reference) != commit_)) {
    create_folder(reference.parent_path());
    write_file_atomically(reference, commit_);
  }
}

void ModelRepository::download_config() {
  download("config.json");
  if (files_.contains("generation_config.json")) download("generation_config.json");
}

bool ModelRepository::has_tokenizer() const {
  return std::ranges::any_of(kTokenizerFiles, [&](const char* file) { return files_.contains(file); });
}

void ModelRepository::download_tokenizer() {
  if (!has_tokenizer()) refuse("{} has no tokenizer.json and no tokenizer.model", options_.name);
  for (const char* file : kTokenizerFiles) {
    if (files_.contains(file)) download(file);
  }
  for (const char* file :
       {"tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja", "config.json"}) {
    if (files_.contains(file)) download(file);
  }
  for (const std::string& file : files_) {
    if (file.starts_with("additional_chat_templates/")) download(file);
  }
}

void ModelRepository::download_weights() {
  const auto has = [&](const std::string& file) {
    return files_.contains(file) || files_.contains(file + ".index.json");
  };
  const std::string single =
      !has("model.safetensors") && has("pytorch_model.bin") ? "pytorch_model.bin" : "model.safetensors";
  const std::string index = single + ".index.json";
  if (files_.contains(single)) {
    download(single);
    return;
  }
  if (!files_.contains(index)) {
    refuse("{} has neither {} nor {}; --tokenizer downloads only its tokenizer", options_.name, single,
           index);
  }
  // A loader would prefer it to the shards.
  if (fs::exists(fs::path(folder_) / single)) refuse("{} holds the {} of another model", folder_, single);
  download(index);
  for (const std::string& shard : shards_in(fs::path(folder_) / index)) download(shard);
}

}  // namespace titan
