// The calls that need a cuDNN handle, and so a GPU.
#include "torchtitan_cpp/backends/cuda/sdpa.h"
#include "torchtitan_cpp/base/error.h"

namespace titan::cuda {
namespace {

void check_cudnn(cudnnStatus_t status, std::string_view call) {
  if (status != CUDNN_STATUS_SUCCESS) fail("{} failed: {}", call, cudnnGetErrorString(status));
}

class BuiltPlan final : public SdpaPlan {
 public:
  BuiltPlan(cudnnHandle_t handle, std::unique_ptr<SdpaGraph> graph)
      : handle_(handle), graph_(std::move(graph)) {}

  int64_t workspace_bytes() const override { return graph_->workspace_bytes(); }

  void launch(cudaStream_t stream, SdpaPointers& pointers, void* workspace) override {
    check_cudnn(cudnnSetStream(handle_, stream), "cudnnSetStream");
    if (const auto error = graph_->execute(handle_, pointers, workspace))
      fail("cuDNN attention failed: {}", *error);
  }

 private:
  cudnnHandle_t handle_;
  std::unique_ptr<SdpaGraph> graph_;
};

class CudnnLibrary final : public Cudnn {
 public:
  CudnnLibrary() { check_cudnn(cudnnCreate(&handle_), "cudnnCreate"); }
  ~CudnnLibrary() override { cudnnDestroy(handle_); }

  size_t version() const override { return cudnnGetVersion(); }

  std::unique_ptr<SdpaPlan> plan(const SdpaProblem& problem, std::string& why_not) override {
    auto graph = std::make_unique<SdpaGraph>(problem);
    if (const auto error = graph->build(handle_)) {
      why_not = *error;
      return nullptr;
    }
    return std::make_unique<BuiltPlan>(handle_, std::move(graph));
  }

 private:
  cudnnHandle_t handle_ = nullptr;
};

}  // namespace

std::unique_ptr<Cudnn> open_cudnn() { return std::make_unique<CudnnLibrary>(); }

}  // namespace titan::cuda
