#include "torchtitan_cpp/checkpoint/hf_export.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "torchtitan_cpp/base/json.h"
#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/checkpoint/hf_configs.h"
#include "torchtitan_cpp/checkpoint/hf_tokenizer.h"
#include "torchtitan_cpp/checkpoint/hf_weights.h"
#include "torchtitan_cpp/checkpoint/safetensors_writer.h"

namespace titan {
namespace {

namespace fs = std::filesystem;

}  // namespace

void refuse_unless_exportable(const LlamaArgs& model) {
  if (model.norm == NormType::kRmsNorm) return;
  refuse(
      "Hugging Face's Llama has only model.norm_type = \"rmsnorm\", so this model cannot be exported to it");
}

HfExport::HfExport(Checkpoint checkpoint, std::string folder, Options options)
    : checkpoint_(std::move(checkpoint)), folder_(std::move(folder)), options_(std::move(options)) {
  refuse_unless_exportable(checkpoint_.index().model);
  int64_t room = 0;
  for (const auto& [name, tensor] : checkpoint_.index().tensors) {
    if (!name.ends_with(".weight")) continue;
    const int64_t bytes = stored_bytes(tensor.shape, options_.dtype);
    if (bytes > room) {
      files_.emplace_back();
      room = options_.file_bytes;
    }
    files_.back().push_back(name);
    room -= bytes;
    total_bytes_ += bytes;
  }
}

std::string HfExport::file_name(size_t file) const {
  return files_.size() == 1 ? "model.safetensors"
                            : fmt::format("model-{:05}-of-{:05}.safetensors", file + 1, files_.size());
}

void HfExport::write_weights(int64_t share, int64_t shares) {
  for (int64_t file = share; file < std::ssize(files_); file += shares) {
    std::vector<OutputTensor> tensors;
    for (const std::string& name : files_[file]) {
      tensors.push_back({hugging_face_name(name), checkpoint_.index().tensors.at(name).shape,
                         [&](int64_t first, int64_t rows, float* out) { read(name, first, rows, out); }});
    }
    write_safetensors(disk(), fs::path(folder_) / file_name(file), tensors, options_.dtype);
  }
}

void HfExport::remove_weights() const {
  std::error_code ignored;
  for (size_t file = 0; file < files_.size(); ++file)
    fs::remove(fs::path(folder_) / file_name(file), ignored);
}

void HfExport::read(const std::string& name, int64_t first_row, int64_t rows, float* out) {
  const std::vector<int64_t>& shape = checkpoint_.index().tensors.at(name).shape;
  const int64_t cols = shape.size() == 2 ? shape[1] : 1;
  if (!is_rotary(name)) {
    checkpoint_.read(name, {first_row, rows, 0, cols}, out, cols);
    return;
  }
  // Rows move within their head, so whole heads are read.
  const int64_t head_dim = checkpoint_.index().model.head_dim;
  const int64_t begin = first_row / head_dim * head_dim;
  const int64_t end = round_up(first_row + rows, head_dim);
  std::vector<float> heads((end - begin) * cols);
  checkpoint_.read(name, {begin, end - begin, 0, cols}, heads.data(), cols);
  for (int64_t row = begin; row < end; ++row) {
    const int64_t to = half_split_row(row, head_dim) - first_row;
    if (to >= 0 && to < rows) std::copy_n(&heads[(row - begin) * cols], cols, out + (to * cols));
  }
}

std::string HfExport::weights_index() const {
  Json index;
  index["metadata"]["total_size"] = total_bytes_;
  for (size_t file = 0; file < files_.size(); ++file) {
    for (const std::string& name : files_[file])
      index["weight_map"][hugging_face_name(name)] = file_name(file);
  }
  return index.dump(2);
}

void HfExport::finish() const {
  const auto write = [&](const std::string& name, const std::string& content) {
    const fs::path path = fs::path(folder_) / name;
    create_folder(path.parent_path());
    write_synced(disk(), path, content);
  };
  if (files_.size() > 1) write("model.safetensors.index.json", weights_index());
  const SavedModel model = describe_checkpoint(checkpoint_);
  std::unique_ptr<Tokenizer> tokenizer;
  if (model.tokenizer_path) {
    tokenizer = load_tokenizer(*model.tokenizer_path);
    for (const auto& [name, content] : hugging_face_tokenizer(
             *tokenizer, *model.tokenizer_path, checkpoint_.index().text_rules.adds_bos, model.source_files))
      write(name, content);
  } else {
    log_info(
        "The run read token files and had no tokenizer, so the export has none; copy the one that made them");
  }
  const SourceFiles configs = hugging_face_configs(model, tokenizer.get(), options_.dtype);
  if (configs.contains(kGenerationConfigFile))
    write(kGenerationConfigFile, configs.at(kGenerationConfigFile));
  write(kModelConfigFile, configs.at(kModelConfigFile));
  disk().sync_folder(folder_);
}

}  // namespace titan
