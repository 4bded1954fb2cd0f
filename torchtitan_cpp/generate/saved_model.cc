#include "torchtitan_cpp/generate/saved_model.h"

#include <unistd.h>

#include <utility>

namespace titan {

SavedModel::SavedModel(std::string folder) : folder_(std::move(folder)) {
  if (is_checkpoint(folder_)) {
    checkpoint_ = std::make_shared<Checkpoint>(folder_);
    checkpoint_->verify();
    args_ = checkpoint_->index().model;
    return;
  }
  JobConfig config;
  config.model.config_path = folder_ + "/config.json";
  if (access(config.model.config_path.c_str(), F_OK) != 0) {
    refuse(
        "{} is neither a checkpoint, such as checkpoint/step-500, nor a Hugging Face folder with a "
        "config.json",
        folder_);
  }
  args_ = resolve_llama_args(config, 0);
}

std::string SavedModel::tokenizer_path() const {
  if (!checkpoint_) return folder_;
  const std::string& name = checkpoint_->index().tokenizer;
  return name.empty() ? "" : folder_ + "/" + name;
}

std::optional<int64_t> SavedModel::trained_length() const {
  return checkpoint_ ? std::optional(checkpoint_->index().data.seq_len) : std::nullopt;
}

WeightSource SavedModel::weights(const Model& model) const {
  if (!checkpoint_) return hugging_face_weights(folder_, model);
  return [checkpoint = checkpoint_](const Parameter& parameter, const WeightBlock& block, float* out) {
    checkpoint->read(parameter.name, {block.first_row, block.rows, block.first_col, block.cols}, out,
                     block.stride);
  };
}

}  // namespace titan
