// A model on disk: one of our checkpoints, or a Hugging Face folder.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "torchtitan_cpp/checkpoint/checkpoint.h"
#include "torchtitan_cpp/train/weights.h"

namespace titan {

class SavedModel {
 public:
  // Refuses a folder that is neither, and a damaged checkpoint.
  explicit SavedModel(std::string folder);

  const LlamaArgs& args() const { return args_; }

  // For load_tokenizer().
  std::string tokenizer_path() const;

  // The training.seq_len of a checkpoint.
  std::optional<int64_t> trained_length() const;

  // For one thread. `model` is built from args().
  WeightSource weights(const Model& model) const;

 private:
  std::string folder_;
  std::shared_ptr<Checkpoint> checkpoint_;  // null for a Hugging Face folder
  LlamaArgs args_;
};

}  // namespace titan
