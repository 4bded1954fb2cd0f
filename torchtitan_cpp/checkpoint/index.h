// index.json: what a checkpoint holds, and where. Every later release must read what this one writes, so
// change the format (docs/checkpoints.md) only by adding to it, or with a new version.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "torchtitan_cpp/data/numbered_position.h"
#include "torchtitan_cpp/models/lora.h"

namespace titan {

inline constexpr int64_t kCheckpointVersion = 2;

inline constexpr const char* kIndexFile = "index.json";
inline constexpr const char* kChecksumsFile = "checksums.xxh128";
inline constexpr const char* kConfigFile = "config.toml";
std::string shard_file(int64_t shard);
std::string source_file(std::string name);

// Part of a tensor. A 1-D tensor is rows of one column.
struct Block {
  int64_t first_row = 0;
  int64_t rows = 0;
  int64_t first_col = 0;
  int64_t cols = 0;

  bool operator==(const Block&) const = default;
};

struct StoredBlock {
  int64_t shard = 0;  // whose file holds it, under the tensor's name
  Block block;

  bool operator==(const StoredBlock&) const = default;
};

struct StoredTensor {
  std::vector<int64_t> shape;
  int64_t layout = 0;  // in CheckpointIndex::layouts

  bool operator==(const StoredTensor&) const = default;
};

// A setting that is another from the step after `step` on.
struct RunChange {
  int64_t step = 0;
  std::string setting;
  std::string from;
  std::string to;

  bool operator==(const RunChange&) const = default;
};

// How far a run has come.
struct Progress {
  int64_t step = 0;
  // The steps after which Adam and the learning-rate schedule began: 0, unless a resume left them out.
  int64_t optimizer_start = 0;
  int64_t schedule_start = 0;
  DataPosition data;
  int64_t skipped_samples = 0;  // by checkpoint.skip_samples
  // Since the last line of metrics.
  int64_t unlogged_steps = 0;
  int64_t unlogged_labels = 0;
  double unlogged_loss = 0;  // the sum over those labels
  int64_t tokens_seen = 0;
  std::string wandb_run;  // its id, once the run has logged there
  std::vector<RunChange> changes;

  bool operator==(const Progress&) const = default;
};

// The model that holds the weights that a run has frozen, and which its checkpoints leave out.
struct BaseModel {
  std::string name;                            // as the job gave it, perhaps a hub id
  std::string path;                            // absolute
  std::map<std::string, std::string> digests;  // of each frozen parameter's values

  bool operator==(const BaseModel&) const = default;
};

struct CheckpointIndex {
  int64_t version = kCheckpointVersion;  // that it was read from
  bool weights_only = false;
  Progress progress;
  ModelArgs model;
  std::optional<Lora> lora;
  std::optional<BaseModel> base;
  std::vector<std::string> derived_options;  // as in JobConfig
  Sampling data;
  int64_t longest_seq_len = 0;  // that these weights have been trained on
  // Version 1 has these instead of progress.data.corpora.
  std::vector<NumberedPosition> numbered_positions;
  std::string tokenizer;      // the name of its copy in the checkpoint; empty for the byte tokenizer
  bool has_tokenizer = true;  // not if the ids came from token files alone
  TextRules text_rules;
  std::vector<std::string> source_files;  // by their names in a Hugging Face folder
  // The site of each column of the float8 history; empty for a site without delayed scaling.
  std::vector<std::string> float8_sites;

  int64_t shards = 0;
  std::vector<std::vector<StoredBlock>> layouts;  // shared by tensors that are cut alike
  std::map<std::string, StoredTensor> tensors;

  // The blocks must cover the tensor once.
  void add_tensor(const std::string& name, const std::vector<int64_t>& shape,
                  const std::vector<StoredBlock>& blocks);

  // All but the list of checksums.
  std::vector<std::string> files() const;

  bool operator==(const CheckpointIndex&) const = default;
};

std::string format_index(const CheckpointIndex& index);

// Refuses a later version, naming `path`.
CheckpointIndex parse_index(const std::string& text, const std::string& path);

// "n_layers is 4, not 2", for each way in which `saved` is not `wanted`.
std::vector<std::string> model_differences(const ModelArgs& saved, const ModelArgs& wanted);

// Whether they differ only in what no weight depends on, as when the context grows.
bool have_same_weights(ModelArgs saved, const ModelArgs& wanted);

}  // namespace titan
