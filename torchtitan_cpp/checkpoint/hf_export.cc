#include "torchtitan_cpp/checkpoint/hf_export.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "torchtitan_cpp/base/json.h"
#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/checkpoint/hf_configs.h"
#include "torchtitan_cpp/checkpoint/hf_tokenizer.h"
#include "torchtitan_cpp/checkpoint/peft.h"
#include "torchtitan_cpp/checkpoint/safetensors_writer.h"
#include "torchtitan_cpp/models/hf_config.h"
#include "torchtitan_cpp/models/model.h"

namespace titan {
namespace {

namespace fs = std::filesystem;

}  // namespace

void refuse_unless_exportable(const ModelArgs& model) {
  if (as_exported(model).norm == model.norm) return;
  refuse("Hugging Face's {} has only model.norm_type = \"rmsnorm\", so this model cannot be exported to it",
         model.family);
}

HfExport::HfExport(Checkpoint checkpoint, std::string folder, Options options)
    : checkpoint_(std::move(checkpoint)), folder_(std::move(folder)), options_(std::move(options)) {
  const CheckpointIndex& index = checkpoint_.index();
  refuse_unless_exportable(index.model);
  std::vector<Parameter> parameters = build_model(index.model, {}).parameters;
  if (options_.adapter) {
    if (!index.lora) refuse("{} has no adapter: its run did not set lora.rank", checkpoint_.folder());
    parameters = parameters_of(adapters_for(parameters, *index.lora));
    options_.file_bytes = INT64_MAX;
    weights_ = [this](const Parameter& parameter, const Block& block, float* out, int64_t stride) {
      checkpoint_.read(parameter.name, block, out, stride);
    };
  } else {
    weights_ = saved_weights(checkpoint_.folder(), index.model, options_.base_path);
  }
  for (const Parameter& parameter : parameters) {
    for (int64_t expert = 0; expert < parameter.stacked; ++expert)
      tensors_[parameter.unstacked(expert).hf.name].push_back({parameter, expert * parameter.rows_each()});
  }
  int64_t room = 0;
  for (const auto& [name, parts] : tensors_) {
    const int64_t bytes = stored_bytes(parts.front().parameter.hf_shape(), options_.dtype);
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
  if (options_.adapter) return kAdapterWeightsFile;
  return files_.size() == 1 ? "model.safetensors"
                            : fmt::format("model-{:05}-of-{:05}.safetensors", file + 1, files_.size());
}

void HfExport::write_weights(int64_t share, int64_t shares) {
  for (int64_t file = share; file < std::ssize(files_); file += shares) {
    std::vector<OutputTensor> tensors;
    for (const std::string& name : files_[file]) {
      const std::vector<Part>& parts = tensors_.at(name);
      tensors.push_back({name, parts.front().parameter.hf_shape(),
                         [&](int64_t first, int64_t rows, float* out) {
                           for (const Part& part : parts) copy_part(part, first, rows, out);
                         },
                         options_.dtype});
    }
    write_safetensors(disk(), fs::path(folder_) / file_name(file), tensors);
  }
}

void HfExport::remove_weights() const {
  std::error_code ignored;
  for (size_t file = 0; file < files_.size(); ++file)
    fs::remove(fs::path(folder_) / file_name(file), ignored);
}

// Writes what `part` holds of these rows of its stored tensor.
void HfExport::copy_part(const Part& source, int64_t first_row, int64_t rows, float* out) const {
  const Parameter& part = source.parameter;
  const HfTensor& hf = part.hf;
  if (hf.packing.transposed) {
    std::vector<float> columns(part.rows * rows);
    weights_(part, {0, part.rows, first_row, rows}, columns.data(), rows);
    for (int64_t row = 0; row < part.rows; ++row) {
      float* to = out + hf.stored_row(row);
      for (int64_t i = 0; i < rows; ++i) to[i * part.rows * hf.packing.parts] = columns[(row * rows) + i];
    }
    return;
  }
  std::vector<std::pair<int64_t, int64_t>> moves;  // from the part's row to a row of `out`
  for (int64_t row = 0; row < part.rows_each(); ++row) {
    if (const int64_t to = hf.stored_row(row) - first_row; to >= 0 && to < rows)
      moves.emplace_back(source.first_row + row, to);
  }
  if (moves.empty()) return;
  const Block block{moves.front().first, moves.back().first + 1 - moves.front().first, 0, part.cols};
  std::vector<float> values(block.rows * block.cols);
  weights_(part, block, values.data(), block.cols);
  for (const auto& [from, to] : moves)
    std::copy_n(&values[(from - block.first_row) * part.cols], part.cols, out + (to * part.cols));
}

std::string HfExport::weights_index() const {
  Json index;
  index["metadata"]["total_size"] = total_bytes_;
  for (size_t file = 0; file < files_.size(); ++file) {
    for (const std::string& name : files_[file]) index["weight_map"][name] = file_name(file);
  }
  return index.dump(2);
}

void HfExport::finish() const {
  const auto write = [&](const std::string& name, const std::string& content) {
    const fs::path path = fs::path(folder_) / name;
    create_folder(path.parent_path());
    write_synced(disk(), path, content);
  };
  if (options_.adapter) {
    write(kAdapterConfigFile, peft_config(checkpoint_.index()));
    disk().sync_folder(folder_);
    return;
  }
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
