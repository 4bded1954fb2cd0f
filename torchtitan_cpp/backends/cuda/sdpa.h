// cuDNN's scaled dot-product attention, described in plain data.
#pragma once

#include <cuda_runtime_api.h>
#include <cudnn.h>

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "torchtitan_cpp/device/stream.h"

namespace titan::cuda {

// The tensors' identifiers.
enum SdpaPort : uint8_t {
  kQ = 1,
  kK,
  kV,
  kOut,
  kStats,  // float32: each query's log-sum-exp
  kOutGradient,
  kQGradient,
  kKGradient,
  kVGradient,
  // For ragged tensors only. Lengths are int32, one per batch entry; offsets are int64, with one more, and
  // count elements.
  kQLengths,
  kKvLengths,
  kQOffsets,
  kKvOffsets,
  kStatsOffsets,
};

using SdpaPointers = std::unordered_map<int64_t, void*>;

struct SdpaLayout {
  std::array<int64_t, 4> dims{};  // batch, heads, positions, features
  std::array<int64_t, 4> strides{};
};

// Causal and bfloat16. `q` is the layout of the output too, and a gradient has that of its tensor.
struct SdpaProblem {
  SdpaLayout q;
  SdpaLayout kv;
  SdpaLayout stats;
  float scale = 1;
  bool bottom_right = false;  // the last query sees the last key; otherwise the first sees only the first
  int64_t window = 0;         // as in AttentionSpec
  bool backward = false;
  bool deterministic = false;
  bool ragged = false;
  int64_t total_queries = 0;  // bounds over all entries of a ragged batch
  int64_t total_keys = 0;
  int capability = 0;
};

// A cudnn-frontend graph. Its one source file takes long to compile, so it holds nothing else.
class SdpaGraph : public Handle {
 public:
  explicit SdpaGraph(const SdpaProblem& problem);
  ~SdpaGraph() override;

  // Each returns the reason if it fails. Validating and building ahead need no GPU.
  std::optional<std::string> validate();
  std::optional<std::string> build(cudnnHandle_t handle);
  std::optional<std::string> build_ahead(std::string_view gpu_json);  // for a GPU that is only described
  std::optional<std::string> execute(cudnnHandle_t handle, SdpaPointers& pointers, void* workspace) const;

  int64_t workspace_bytes() const;
  std::string to_json() const;  // once it is validated

 private:
  struct Frontend;
  std::unique_ptr<Frontend> frontend_;
};

class SdpaPlan : public Handle {
 public:
  virtual int64_t workspace_bytes() const = 0;
  virtual void launch(cudaStream_t stream, SdpaPointers& pointers, void* workspace) = 0;
};

class Cudnn : public Handle {
 public:
  virtual size_t version() const = 0;  // 91800 for 9.18.0

  // Null, with the reason in `why_not`, if cuDNN has no plan.
  virtual std::unique_ptr<SdpaPlan> plan(const SdpaProblem& problem, std::string& why_not) = 0;
};

// From cudnn.cc, the one file of the backend that the tests replace.
std::unique_ptr<Cudnn> open_cudnn();

}  // namespace titan::cuda
