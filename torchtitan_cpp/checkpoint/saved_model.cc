#include "torchtitan_cpp/checkpoint/saved_model.h"

#include <algorithm>
#include <filesystem>

#include "torchtitan_cpp/base/json.h"
#include "torchtitan_cpp/models/hf_config.h"
#include "torchtitan_cpp/tokenizers/tokenizer_config.h"

namespace titan {
namespace {

namespace fs = std::filesystem;

// Version 1 does not say, so its data must, or failing that its vocabulary.
bool was_trained_on_bytes(const Checkpoint& checkpoint) {
  if (checkpoint.index().version > 1) return checkpoint.index().has_tokenizer;
  try {
    return !std::ranges::all_of(find_training_data(checkpoint.config()), &Dataset::is_tokens);
  } catch (const Refusal&) {
    return checkpoint.index().model.vocab_size <= load_tokenizer("")->vocab_size();
  }
}

}  // namespace

SavedModel describe_checkpoint(const Checkpoint& checkpoint) {
  const CheckpointIndex& index = checkpoint.index();
  SavedModel saved{checkpoint.folder(), index.model, std::nullopt, index.text_rules, index.longest_seq_len};
  if (!index.tokenizer.empty()) {
    saved.tokenizer_path = checkpoint.folder() + "/" + index.tokenizer;
  } else if (was_trained_on_bytes(checkpoint)) {
    saved.tokenizer_path = "";
  }
  for (const std::string& name : index.source_files)
    saved.source_files[name] = checkpoint.read_file(source_file(name));
  return saved;
}

SavedModel describe_saved_model(const std::string& folder, std::string_view option) {
  std::error_code ignored;
  if (!fs::is_directory(folder, ignored)) refuse("{}: {} is not a folder", option, folder);
  if (is_checkpoint(folder)) return describe_checkpoint(Checkpoint(folder));
  if (fs::exists(fs::path(folder) / kAdapterConfigFile) && !fs::exists(fs::path(folder) / kModelConfigFile)) {
    refuse("{}: {} holds only a PEFT adapter; name its base model here, and the adapter in lora.adapter_path",
           option, folder);
  }
  SavedModel saved{folder};
  if (fs::exists(fs::path(folder) / kModelConfigFile)) saved.args = read_hf_config(folder, option);
  saved.source_files = read_model_configs(folder);
  saved.source_files.merge(read_tokenizer_side_files(folder));
  // vocab.json stands for a tokenizer that cannot be read, which must not pass for none.
  for (const char* name : {kTokenizerJsonFile, "tokenizer.model", "original/tokenizer.model", "vocab.json"}) {
    if (fs::exists(fs::symlink_status(fs::path(folder) / name))) saved.tokenizer_path = folder;
  }
  return saved;
}

SourceFiles read_model_configs(const std::string& path) {
  const bool is_folder = fs::is_directory(path);
  const fs::path config = is_folder ? fs::path(path) / kModelConfigFile : fs::path(path);
  SourceFiles files;
  for (const auto& [name, file] :
       {std::pair(kModelConfigFile, config),
        std::pair(kGenerationConfigFile, config.parent_path() / kGenerationConfigFile)}) {
    if (!fs::is_regular_file(file)) continue;
    files[name] = read_small_file(file);
    parse_json_object(files[name], file.string());  // now, rather than when the run is exported
  }
  return files;
}

std::set<int32_t> stop_ids(const SourceFiles& files) {
  std::set<int32_t> ids;
  for (const char* name : {kModelConfigFile, kGenerationConfigFile}) {
    if (!files.contains(name)) continue;
    for (const Json& id : parse_json_object(files.at(name), name).value("eos_token_id", Json())) {
      if (id.is_number_integer()) ids.insert(id.get<int32_t>());
    }
  }
  return ids;
}

void forget_tokenizer(SourceFiles& files) {
  std::erase_if(files, [](const auto& file) {
    return file.first != kModelConfigFile && file.first != kGenerationConfigFile;
  });
  for (auto& [name, content] : files) {
    Json config = parse_json_object(content, name);
    for (const char* key :
         {"bos_token_id", "eos_token_id", "pad_token_id", "suppress_tokens", "bad_words_ids"})
      config.erase(key);
    content = format_json(config);
  }
}

}  // namespace titan
