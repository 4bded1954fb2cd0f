#include "torchtitan_cpp/checkpoint/hf_weights.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <optional>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/json.h"

namespace titan {
namespace {

namespace fs = std::filesystem;

// Hugging Face's name, then torchtitan's.
using Rename = std::pair<std::string_view, std::string_view>;

constexpr std::array<Rename, 3> kOuterNames = {{
    {"embed_tokens.weight", "tok_embeddings.weight"},
    {"norm.weight", "norm.weight"},
    {"lm_head.weight", "output.weight"},
}};

constexpr std::array<Rename, 9> kLayerNames = {{
    {"input_layernorm.weight", "attention_norm.weight"},
    {"self_attn.q_proj.weight", "attention.wq.weight"},
    {"self_attn.k_proj.weight", "attention.wk.weight"},
    {"self_attn.v_proj.weight", "attention.wv.weight"},
    {"self_attn.o_proj.weight", "attention.wo.weight"},
    {"post_attention_layernorm.weight", "ffn_norm.weight"},
    {"mlp.gate_proj.weight", "feed_forward.w1.weight"},
    {"mlp.down_proj.weight", "feed_forward.w2.weight"},
    {"mlp.up_proj.weight", "feed_forward.w3.weight"},
}};

// How much of a file a read may make resident before it lets go.
constexpr int64_t kResidentBytes = int64_t{16} << 20;

std::optional<std::string> titan_name(std::string_view name) {
  constexpr std::string_view kModel = "model.";
  constexpr std::string_view kLayers = "layers.";
  if (name.starts_with(kModel)) name.remove_prefix(kModel.size());
  for (const auto& [theirs, ours] : kOuterNames) {
    if (name == theirs) return std::string(ours);
  }
  const size_t dot = name.find_first_not_of("0123456789", kLayers.size());
  if (!name.starts_with(kLayers) || dot == std::string_view::npos || name[dot] != '.') return std::nullopt;
  for (const auto& [theirs, ours] : kLayerNames) {
    if (name.substr(dot + 1) == theirs) return fmt::format("{}.{}", name.substr(0, dot), ours);
  }
  return std::nullopt;
}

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

std::string hugging_face_name(std::string_view name) {
  for (const auto& [theirs, ours] : kOuterNames) {
    if (name == ours) return fmt::format("{}{}", theirs.starts_with("lm_head") ? "" : "model.", theirs);
  }
  for (const auto& [theirs, ours] : kLayerNames) {
    if (name.ends_with(ours))
      return fmt::format("model.{}{}", name.substr(0, name.size() - ours.size()), theirs);
  }
  fail("Hugging Face's Llama has no place for {}", name);
}

bool is_rotary(std::string_view name) { return name.ends_with("wq.weight") || name.ends_with("wk.weight"); }

int64_t half_split_row(int64_t row, int64_t head_dim) {
  const int64_t within = row % head_dim;
  return row - within + (within / 2) + (within % 2 * (head_dim / 2));
}

HfWeights::HfWeights(const std::string& folder, int64_t head_dim) : folder_(folder), head_dim_(head_dim) {
  check(head_dim > 0 && head_dim % 2 == 0, "RoPE cannot pair a head of width {}", head_dim);
  std::error_code ignored;
  if (!fs::is_directory(folder, ignored)) refuse("checkpoint.initial_load_path: {} is not a folder", folder);
  const auto has = [&](const std::string& file) {
    return fs::exists(file, ignored) || fs::exists(file + ".index.json", ignored);
  };
  std::string single = fs::path(folder) / "model.safetensors";
  if (!has(single)) single = fs::path(folder) / "pytorch_model.bin";
  const std::string index = single + ".index.json";

  if (fs::exists(single, ignored)) {
    files_.try_emplace(single, single);
  } else if (fs::exists(index, ignored)) {
    for (const auto& [name, shard] : read_index(index)) {
      const std::string path = fs::path(folder) / shard;
      if (!files_.try_emplace(path, path).first->second.tensors().contains(name)) {
        refuse("{} lacks {}, which {} places there", path, name, index);
      }
    }
  } else {
    refuse(
        "{} has no model.safetensors, no model.safetensors.index.json and no pytorch_model.bin; name a "
        "Hugging Face folder, or one step's checkpoint such as checkpoint/step-500",
        folder);
  }
  for (const auto& [path, file] : files_) {
    for (const auto& [name, tensor] : file.tensors()) add(file, name);
    file.release_pages();
  }
}

void HfWeights::add(const TensorFile& file, const std::string& stored_name) {
  if (stored_name.find("rotary_emb.") != std::string::npos) return;
  const std::optional<std::string> name = titan_name(stored_name);
  if (!name) refuse("{} holds {}, which a Llama has no place for", file.path(), stored_name);

  const TensorFile::Tensor& tensor = file.tensors().at(stored_name);
  if (!TensorFile::is_readable(tensor)) {
    refuse("{}: {} is {}; the weights must be F64, F32, BF16 or F16", file.path(), stored_name, tensor.dtype);
  }
  const size_t dimensions = name->ends_with("norm.weight") ? 1 : 2;
  if (tensor.shape.size() != dimensions) {
    refuse("{}: {} has {} dimensions, not {}", file.path(), stored_name, tensor.shape.size(), dimensions);
  }
  const bool rotary = is_rotary(*name);
  if (rotary && tensor.shape[0] % head_dim_ != 0) {
    refuse(
        "{}: the {} rows of {} are not whole heads of width {}; give the folder's config.json as "
        "model.config_path",
        file.path(), tensor.shape[0], stored_name, head_dim_);
  }
  if (!weights_.try_emplace(*name, Weight{&file, &tensor, rotary}).second) {
    refuse("{} holds {} twice", folder_, stored_name);
  }
}

const HfWeights::Weight& HfWeights::find(const std::string& name) const {
  const auto found = weights_.find(name);
  if (found == weights_.end()) {
    refuse("{} has no weights for {}; give its config.json as model.config_path", folder_, name);
  }
  return found->second;
}

std::vector<std::string> HfWeights::names() const {
  std::vector<std::string> names;
  names.reserve(weights_.size());
  for (const auto& [name, weight] : weights_) names.push_back(name);
  return names;
}

std::vector<int64_t> HfWeights::shape(const std::string& name) const { return find(name).tensor->shape; }

void HfWeights::read(const std::string& name, int64_t row_begin, int64_t rows, int64_t col_begin,
                     int64_t cols, float* out, int64_t out_stride) const {
  const auto& [file, tensor, rotary] = find(name);
  if (rows == 0 || cols == 0) return;
  const int64_t height = tensor->shape[0];
  const int64_t width = tensor->shape.size() == 2 ? tensor->shape[1] : 1;
  check(std::min({row_begin, rows, col_begin, cols}) >= 0 && row_begin + rows <= height &&
            col_begin + cols <= width,
        "{} rows from {} and {} columns from {} lie outside {}, which is {} x {}", rows, row_begin, cols,
        col_begin, name, height, width);

  const int64_t rows_per_release = std::max<int64_t>(1, kResidentBytes / (tensor->bytes / height));
  for (int64_t i = 0; i < rows; ++i) {
    const int64_t row = rotary ? half_split_row(row_begin + i, head_dim_) : row_begin + i;
    file->read(*tensor, (row * width) + col_begin, cols, out + (i * out_stride));
    if ((i + 1) % rows_per_release == 0 || i + 1 == rows) file->release_pages();
  }
}

}  // namespace titan
