#include "torchtitan_cpp/checkpoint/hf_weights.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/json.h"

namespace titan {
namespace {

namespace fs = std::filesystem;

// How much of a file a read may make resident before it lets go.
constexpr int64_t kResidentBytes = int64_t{16} << 20;

// Each tensor's file.
std::map<std::string, std::string> read_index(const std::string& path) {
  try {
    return parse_json_object(read_small_file(path), path)
        .at("weight_map")
        .get<std::map<std::string, std::string>>();
  } catch (const Json::exception& error) {
    refuse("{} is not an index of safetensors files: {}", path, error.what());
  }
}

}  // namespace

HfWeights::HfWeights(std::string folder, const Model& model)
    : folder_(std::move(folder)), remedy_("model.config_path should name that folder's config.json") {
  open_files();
  std::vector<Parameter> stored;
  for (const Parameter& parameter : model.parameters) {
    for (int64_t index = 0; index < parameter.stacked; ++index) stored.push_back(parameter.unstacked(index));
  }
  find_tensors(stored, find_family(model.args.family).hf);
}

HfWeights::HfWeights(const std::string& file, const std::vector<Parameter>& adapters)
    : folder_(file), remedy_("only plain LoRA on the linear layers of this model's blocks can be loaded") {
  files_.try_emplace(file, file);
  find_tensors(adapters, {});
}

void HfWeights::find_tensors(const std::vector<Parameter>& parameters, const HfLayout& layout) {
  std::set<std::string> wanted;
  for (const Parameter& parameter : parameters) {
    wanted.insert(parameter.hf.name);
    if (parameter.tied) wanted.insert(parameter.hf.tied_name);
  }
  for (const auto& [path, file] : files_) {
    for (const auto& [stored_name, tensor] : file.tensors()) {
      const std::string name = wanted.contains(stored_name) ? stored_name : layout.prefix + stored_name;
      if (wanted.contains(name)) {
        if (!tensors_.try_emplace(name, Stored{&file, &tensor}).second)
          refuse("{} holds {} twice", folder_, name);
      } else if (std::ranges::none_of(layout.buffers, [&](const std::string& part) {
                   return name.find(part) != std::string::npos;
                 })) {
        refuse("{} holds {}, which the job's model has no place for; {}", path, stored_name, remedy_);
      }
    }
    file.release_pages();
  }
  for (const Parameter& parameter : parameters) {
    const HfTensor& hf = parameter.hf;
    if (!tensors_.contains(hf.name) && !tensors_.contains(hf.tied_name))
      refuse("{} has no weights for {}; {}", folder_, hf.name, remedy_);
    for (const std::string& name : {hf.name, hf.tied_name}) {
      if (tensors_.contains(name)) refuse_misfit(parameter, name);
    }
  }
}

void HfWeights::open_files() {
  std::error_code ignored;
  if (!fs::is_directory(folder_, ignored))
    refuse("checkpoint.initial_load_path: {} is not a folder", folder_);
  const auto has = [&](const std::string& file) {
    return fs::exists(file, ignored) || fs::exists(file + ".index.json", ignored);
  };
  std::string single = fs::path(folder_) / "model.safetensors";
  if (!has(single)) single = fs::path(folder_) / "pytorch_model.bin";
  const std::string index = single + ".index.json";

  if (fs::exists(single, ignored)) {
    files_.try_emplace(single, single);
  } else if (fs::exists(index, ignored)) {
    for (const auto& [name, shard] : read_index(index)) {
      const std::string path = fs::path(folder_) / shard;
      if (!files_.try_emplace(path, path).first->second.tensors().contains(name)) {
        refuse("{} lacks {}, which {} places there", path, name, index);
      }
    }
  } else {
    refuse(
        "{} has no model.safetensors, no model.safetensors.index.json and no pytorch_model.bin; name a "
        "Hugging Face folder, or one step's checkpoint such as checkpoint/step-500",
        folder_);
  }
}

void HfWeights::refuse_misfit(const Parameter& parameter, const std::string& name) const {
  const auto& [file, tensor] = tensors_.at(name);
  if (!TensorFile::is_readable(*tensor))
    refuse("{}: {} is {}; the weights must be F64, F32, BF16 or F16", file->path(), name, tensor->dtype);
  if (tensor->shape != parameter.hf_shape()) {
    refuse("{} has {} with the shape {}, but the job's model needs {}; {}", folder_, name, tensor->shape,
           parameter.hf_shape(), remedy_);
  }
}

void HfWeights::read(const Parameter& parameter, const Block& block, float* out, int64_t stride) const {
  if (block.rows == 0 || block.cols == 0) return;
  check(std::min({block.first_row, block.rows, block.first_col, block.cols}) >= 0 &&
            block.first_row + block.rows <= parameter.rows && block.first_col + block.cols <= parameter.cols,
        "{} rows from {} and {} columns from {} lie outside {}", block.rows, block.first_row, block.cols,
        block.first_col, parameter.name);
  const int64_t each = parameter.rows_each();
  for (int64_t done = 0; done < block.rows;) {
    const int64_t row = block.first_row + done;
    const Block part{row % each, std::min(each - row % each, block.rows - done), block.first_col, block.cols};
    read_unstacked(parameter.unstacked(row / each), part, out + done * stride, stride);
    done += part.rows;
  }
}

void HfWeights::read_unstacked(const Parameter& parameter, const Block& block, float* out,
                               int64_t stride) const {
  const auto own = tensors_.find(parameter.hf.name);
  const auto tied = tensors_.find(parameter.hf.tied_name);
  read_stored((own != tensors_.end() ? own : tied)->second, parameter, block, out, stride);
  if (own == tensors_.end() || tied == tensors_.end()) return;

  std::vector<float> copy(block.rows * block.cols);
  read_stored(tied->second, parameter, block, copy.data(), block.cols);
  for (int64_t row = 0; row < block.rows; ++row) {
    if (std::ranges::equal(std::span(copy).subspan(row * block.cols, block.cols),
                           std::span(out + (row * stride), block.cols)))
      continue;
    refuse(
        "the job ties the embeddings to the output, but the two differ in {}; set tie_word_embeddings to "
        "false in its config.json",
        folder_);
  }
}

void HfWeights::read_stored(const Stored& stored, const Parameter& parameter, const Block& block, float* out,
                            int64_t stride) {
  const auto& [file, tensor] = stored;
  const int64_t width = tensor->shape.size() == 2 ? tensor->shape[1] : 1;
  const int64_t rows_per_release = std::max<int64_t>(1, kResidentBytes / (tensor->bytes / tensor->shape[0]));
  std::vector<int64_t> places(block.rows);
  for (int64_t row = 0; row < block.rows; ++row) places[row] = parameter.hf.stored_row(block.first_row + row);
  if (parameter.hf.packing.transposed) {
    const auto [first, last] = std::ranges::minmax(places);
    std::vector<float> line(last + 1 - first);
    for (int64_t col = 0; col < block.cols; ++col) {
      file->read(*tensor, ((block.first_col + col) * width) + first, std::ssize(line), line.data());
      for (int64_t row = 0; row < block.rows; ++row) out[(row * stride) + col] = line[places[row] - first];
      if ((col + 1) % rows_per_release == 0) file->release_pages();
    }
  } else {
    for (int64_t row = 0; row < block.rows; ++row) {
      file->read(*tensor, (places[row] * width) + block.first_col, block.cols, out + (row * stride));
      if ((row + 1) % rows_per_release == 0) file->release_pages();
    }
  }
  file->release_pages();
}

}  // namespace titan
