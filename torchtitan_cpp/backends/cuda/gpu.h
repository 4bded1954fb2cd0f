// What the objects of one CUDA device share: the GPU's facts, and how to wait for it without hanging.
#pragma once

#include <cuda_runtime_api.h>
#include <nccl.h>

#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "torchtitan_cpp/device/device.h"

namespace titan::cuda {

// `call` names what returned the status.
void check_cuda(cudaError_t status, std::string_view call);
void check_nccl(ncclResult_t status, std::string_view call);  // ncclInProgress is no error

class Gpu : public Handle {
 public:
  // Makes GPU `index` the calling thread's.
  Gpu(int index, DeviceOptions options);
  ~Gpu() override;

  const DeviceOptions& options() const { return options_; }
  const std::string& name() const { return name_; }
  int capability() const { return capability_; }  // 90 for 9.0
  bool has_float8() const { return capability_ >= 89; }
  void set_timeout(double seconds) { timeout_seconds_ = seconds; }

  // Streams and graphs are known here for as long as they live. Communicators belong to this object, because
  // NCCL cannot free one while a graph refers to it.
  void add(cudaStream_t stream) { streams_.insert(stream); }
  void add(cudaGraphExec_t graph) { graphs_.insert(graph); }
  void add(ncclComm_t communicator) { communicators_.push_back(communicator); }
  void destroy(cudaStream_t stream) noexcept;
  void destroy(cudaGraphExec_t graph) noexcept;

  // A broken collective never completes, so these poll. On an error or after the timeout they abort every
  // communicator and throw, as does every later call.
  void synchronize(cudaStream_t stream);
  void synchronize(cudaEvent_t event);
  void finish_call(ncclComm_t communicator);  // until a non-blocking NCCL call has taken effect
  void check_usable() const;

  // For destructors: waits for all work, or abandons it after a failure.
  void drain() noexcept;

 private:
  void poll(std::string_view what, double timeout_seconds, const std::function<bool()>& done);
  void abandon(std::string_view cause) noexcept;

  DeviceOptions options_;
  std::string name_;
  int capability_ = 0;
  double timeout_seconds_ = 300;
  std::string failure_;
  std::set<cudaStream_t> streams_;
  std::set<cudaGraphExec_t> graphs_;
  std::vector<ncclComm_t> communicators_;  // in the order of creation, on which ranks agree
};

}  // namespace titan::cuda
