#include "tests/gradients/recordings.h"

#include <set>

#include "tests/support/user_input.h"
#include "torchtitan_cpp/base/files.h"
#include "torchtitan_cpp/base/json.h"
#include "torchtitan_cpp/checkpoint/safetensors_writer.h"

namespace titan::testing {
namespace {

// As tensor_of() in record.py.
OutputTensor recorded_tensor(const std::string& name, const std::vector<int64_t>& shape) {
  uint32_t key = 0;
  for (const char letter : name) key = key * 31 + letter;
  return {name, shape,
          [=](int64_t first_row, int64_t rows, float* out) {
            const int64_t cols = shape.size() == 2 ? shape[1] : 1;
            for (int64_t i = 0; i < rows * cols; ++i) {
              uint32_t bits = static_cast<uint32_t>(first_row * cols + i + key) * 2654435761U;
              bits = (bits ^ (bits >> 15)) * 2246822519U;
              out[i] = (static_cast<float>(bits >> 24) - 128) / (shape.size() == 1 ? 128 : 256);
            }
          },
          "bfloat16"};
}

}  // namespace

std::string Recording::write_config(const TemporaryFolder& folder) const {
  return write_file(folder, "config.json", config);
}

std::string Recording::write_model(const TemporaryFolder& folder) const {
  write_config(folder);
  std::vector<OutputTensor> tensors;
  tensors.reserve(shapes.size());
  for (const auto& [key, shape] : shapes) tensors.push_back(recorded_tensor(key, shape));
  write_safetensors(disk(), folder / "model.safetensors", tensors);
  return folder.path();
}

const std::vector<Recording>& recordings() {
  static const std::vector<Recording> all = [] {
    std::vector<Recording> found;
    for (const std::filesystem::path& path :
         std::set<std::filesystem::path>(std::filesystem::directory_iterator(TITAN_RECORDINGS), {})) {
      const Json json = Json::parse(read_file(path));
      found.push_back({path.stem(), json["config"]["model_type"], json["config"].dump(), json["shapes"],
                       json["tokens"], json["first_logits"]});
    }
    return found;
  }();
  return all;
}

}  // namespace titan::testing
