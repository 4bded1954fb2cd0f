// What a model on disk says about itself: one of our checkpoints, or a Hugging Face folder.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "torchtitan_cpp/checkpoint/checkpoint.h"

namespace titan {

inline constexpr const char* kModelConfigFile = "config.json";
inline constexpr const char* kAdapterConfigFile = "adapter_config.json";
inline constexpr const char* kGenerationConfigFile = "generation_config.json";

// The configs and chat templates of the Hugging Face folder that a model came from, by their paths in it.
// They pass through checkpoints to exports.
using SourceFiles = std::map<std::string, std::string>;

struct SavedModel {
  std::string folder;
  std::optional<ModelArgs> args;  // unless the folder has no config.json; as from read_hf_config()
  std::optional<std::string> tokenizer_path;  // for load_tokenizer(), unless it has none
  std::optional<TextRules> rules;             // of a checkpoint
  int64_t longest_seq_len = 0;                // likewise
  SourceFiles source_files;
};

SavedModel describe_checkpoint(const Checkpoint& checkpoint);

// Refusals name `option`.
SavedModel describe_saved_model(const std::string& folder, std::string_view option);

// The two configs, of a folder or of a config.json and its folder.
SourceFiles read_model_configs(const std::string& path);

// The ids at which those configs end a text.
std::set<int32_t> stop_ids(const SourceFiles& files);

// For another tokenizer: leaves out the old one's files, and its ids in the configs.
void forget_tokenizer(SourceFiles& files);

}  // namespace titan
