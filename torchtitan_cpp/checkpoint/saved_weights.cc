#include "torchtitan_cpp/checkpoint/saved_weights.h"

#include <filesystem>
#include <mutex>

#include "torchtitan_cpp/base/checksum.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/checkpoint/hf_weights.h"
#include "torchtitan_cpp/checkpoint/hub_models.h"

namespace titan {
namespace {

WeightSource open_weights(const std::string& folder, const ModelArgs& args, const std::string& base_path,
                          int depth);

class CheckpointWeights {
 public:
  CheckpointWeights(const std::string& folder, const std::string& base_path, int depth)
      : checkpoint_(folder) {
    const CheckpointIndex& index = checkpoint_.index();
    if (index.base) base_ = open_weights(locate_base(checkpoint_, base_path), index.model, "", depth + 1);
    if (!index.lora) return;
    adapters_ = adapters_for(build_model(index.model, {}).parameters, *index.lora);
    scale_ = static_cast<float>(index.lora->scale());
  }

  void read(const Parameter& parameter, const Block& block, float* out, int64_t stride) {
    if (!base_ || checkpoint_.index().tensors.contains(parameter.name))
      return read_own(parameter, block, out, stride);
    base_(parameter, block, out, stride);
    if (const auto found = adapters_.find(parameter.name); found != adapters_.end())
      merge(found->second, block, out, stride);
  }

 private:
  void read_own(const Parameter& parameter, const Block& block, float* out, int64_t stride) {
    const std::scoped_lock lock(mutex_);
    checkpoint_.read(parameter.name, block, out, stride);
  }

  void merge(const Adapter& adapter, const Block& block, float* out, int64_t stride) {
    const int64_t rank = adapter.a.rows;
    std::vector<float> a(rank * block.cols);
    std::vector<float> b(block.rows * rank);
    read_own(adapter.a, {0, rank, block.first_col, block.cols}, a.data(), block.cols);
    read_own(adapter.b, {block.first_row, block.rows, 0, rank}, b.data(), rank);
    std::vector<float> change;
    for (int64_t row = 0; row < block.rows; ++row) {
      change.assign(block.cols, 0);
      for (int64_t k = 0; k < rank; ++k) {
        const float factor = b[(row * rank) + k];
        for (int64_t col = 0; col < block.cols; ++col) change[col] += factor * a[(k * block.cols) + col];
      }
      for (int64_t col = 0; col < block.cols; ++col) out[(row * stride) + col] += scale_ * change[col];
    }
  }

  std::mutex mutex_;
  Checkpoint checkpoint_;
  WeightSource base_;
  std::map<std::string, Adapter> adapters_;
  float scale_ = 0;
};

WeightSource open_weights(const std::string& folder, const ModelArgs& args, const std::string& base_path,
                          int depth) {
  constexpr int kMostBases = 64;
  if (depth > kMostBases)
    refuse("{} has taken the place of its own base; name that in checkpoint.base_path", folder);
  if (is_checkpoint(folder))
    return std::bind_front(&CheckpointWeights::read,
                           std::make_shared<CheckpointWeights>(folder, base_path, depth));
  return std::bind_front(&HfWeights::read, std::make_shared<const HfWeights>(folder, build_model(args, {})));
}

}  // namespace

WeightSource saved_weights(const std::string& folder, const ModelArgs& args, const std::string& base_path) {
  return open_weights(folder, args, base_path, 0);
}

std::string locate_base(const Checkpoint& checkpoint, const std::string& base_path) {
  const BaseModel base = checkpoint.index().base.value_or(BaseModel());
  std::error_code ignored;
  if (base_path.empty() && std::filesystem::is_directory(base.path, ignored)) return base.path;
  const std::string folder =
      locate_model(base_path.empty() ? base.name : base_path, ModelPart::kAll, "checkpoint.base_path");
  if (std::filesystem::is_directory(folder, ignored)) return folder;
  refuse(
      "{} holds only what its run trained, and its base model is not at {}; give that as "
      "checkpoint.base_path",
      checkpoint.folder(), base_path.empty() ? base.path : base_path);
}

std::map<std::string, std::string> digest_weights(const WeightSource& source,
                                                  const std::vector<Parameter>& parameters, int64_t share,
                                                  int64_t shares) {
  constexpr int64_t kElementsAtOnce = int64_t{1} << 20;
  std::map<std::string, std::string> digests;
  std::vector<float> values;
  for (int64_t i = share; i < std::ssize(parameters); i += shares) {
    const Parameter& parameter = parameters[i];
    const int64_t rows_at_once = ceil_div(kElementsAtOnce, parameter.cols);
    Checksum checksum;
    for (int64_t row = 0; row < parameter.rows; row += rows_at_once) {
      const Block block{row, std::min(rows_at_once, parameter.rows - row), 0, parameter.cols};
      values.resize(block.rows * block.cols);
      source(parameter, block, values.data(), block.cols);
      checksum.add({reinterpret_cast<const char*>(values.data()), std::span(values).size_bytes()});
    }
    digests[parameter.name] = checksum.hex();
  }
  return digests;
}

void verify_base(const Checkpoint& checkpoint, const std::string& base_path, int64_t share, int64_t shares) {
  const CheckpointIndex& index = checkpoint.index();
  if (!index.base) return;
  const std::string folder = locate_base(checkpoint, base_path);
  std::vector<Parameter> frozen = build_model(index.model, {}).parameters;
  std::erase_if(frozen, [&](const Parameter& each) { return !index.base->digests.contains(each.name); });
  try {
    for (const auto& [name, digest] :
         digest_weights(saved_weights(folder, index.model), frozen, share, shares)) {
      if (digest != index.base->digests.at(name)) refuse("its {} has other values", name);
    }
  } catch (const Refusal& cause) {
    refuse("{} is not the base model that {} was trained on, {}: {}", folder, checkpoint.folder(),
           index.base->name, cause.what());
  }
}

}  // namespace titan
