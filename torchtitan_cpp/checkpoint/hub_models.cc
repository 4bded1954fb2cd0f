#include "torchtitan_cpp/checkpoint/hub_models.h"

#include <algorithm>
#include <filesystem>

#include "torchtitan_cpp/base/files.h"
#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/hub/model_repository.h"
#include "torchtitan_cpp/models/hf_config.h"

namespace titan {
namespace {

namespace fs = std::filesystem;

std::string download_part(const std::string& id, ModelPart part) {
  ModelRepository repository({.name = id});
  if (part != ModelPart::kTokenizer) {
    repository.download_config();
    read_hf_config(repository.folder(), "it cannot be trained");  // before the weights, which can take hours
  }
  if (part == ModelPart::kTokenizer || (part != ModelPart::kConfig && repository.has_tokenizer()))
    repository.download_tokenizer();
  if (part == ModelPart::kAll) repository.download_weights();
  return repository.folder();
}

}  // namespace

bool is_hub_id(const std::string& path) {
  const size_t slash = path.find('/');
  if (std::ranges::count(path, '/') != 1 || slash == 0 || path.ends_with('/') || path.starts_with('.'))
    return false;
  const fs::path extension = fs::path(path).extension();
  if (extension == ".json" || extension == ".model" || extension == ".safetensors" ||
      extension == ".tiktoken")
    return false;
  std::error_code ignored;
  return percent_encode(path, true) == path &&
         !fs::exists(fs::symlink_status(path.substr(0, slash), ignored));
}

std::string locate_model(const std::string& path, ModelPart part, std::string_view option) {
  if (!is_hub_id(path)) return path;
  try {
    return download_part(path, part);
  } catch (const Error& cause) {
    const std::string cache = repository_cache(Hub(), path);
    const bool is_unreachable = dynamic_cast<const Refusal*>(&cause) == nullptr || is_hub_offline();
    if (!is_unreachable || !fs::exists(cache + "/refs/main"))
      refuse("{}: {} is no folder here, and as a model on the hub: {}", option, path, cause.what());
    log_info("Using the cached copy of {}, since {}", path, cause.what());
    return fmt::format("{}/snapshots/{}", cache, read_file(cache + "/refs/main"));
  }
}

}  // namespace titan
