#include "torchtitan_cpp/backends/cuda/gpu.h"

#include <chrono>
#include <exception>
#include <thread>
#include <utility>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/base/stopwatch.h"
#include "torchtitan_cpp/device/peer_error.h"

namespace titan::cuda {
namespace {

constexpr double kSpinSeconds = 1e-3;
constexpr std::chrono::microseconds kNap{50};
constexpr double kUnwindingSeconds = 2;  // a rank that is failing does not wait long for its peers

bool is_reached(cudaError_t status) {
  if (status != cudaErrorNotReady) check_cuda(status, "work on the GPU");
  return status == cudaSuccess;
}

ncclResult_t state_of(ncclComm_t communicator) {
  ncclResult_t state = ncclSuccess;
  check_nccl(ncclCommGetAsyncError(communicator, &state), "ncclCommGetAsyncError");
  check_nccl(state, "communication between GPUs");
  return state;
}

}  // namespace

void check_cuda(cudaError_t status, std::string_view call) {
  if (status != cudaSuccess) fail("{} failed: {}", call, cudaGetErrorString(status));
}

void check_nccl(ncclResult_t status, std::string_view call) {
  if (status == ncclSuccess || status == ncclInProgress) return;
  const std::string message = fmt::format("{} failed: {}. {} (NCCL_DEBUG=WARN tells more)", call,
                                          ncclGetErrorString(status), ncclGetLastError(nullptr));
  if (status == ncclRemoteError || status == ncclSystemError) throw PeerError(message);
  throw Error(message);
}

Gpu::Gpu(int index, DeviceOptions options) : options_(std::move(options)) {
  const cudaError_t status = cudaSetDevice(index);
  if (status == cudaErrorInsufficientDriver) {
    refuse("the NVIDIA driver is too old for CUDA {}.{}; update it, or build with an older toolkit",
           CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10);
  }
  check_cuda(status, fmt::format("opening GPU {}", index));
  cudaDeviceProp properties{};
  check_cuda(cudaGetDeviceProperties(&properties, index), "cudaGetDeviceProperties");
  name_ = properties.name;
  capability_ = 10 * properties.major + properties.minor;
  if (properties.major < 8) {
    refuse("{} has compute capability {}.{}, and 8.0 or later is needed; use --job.device cpu", name_,
           properties.major, properties.minor);
  }
}

Gpu::~Gpu() {
  if (communicators_.empty()) return;
  if (std::uncaught_exceptions() > 0) {
    abandon("the job failed");
    return;
  }
  try {
    while (!communicators_.empty()) {
      ncclComm_t oldest = communicators_.front();
      check_nccl(ncclCommFinalize(oldest), "ncclCommFinalize");
      finish_call(oldest);
      communicators_.erase(communicators_.begin());
      check_nccl(ncclCommDestroy(oldest), "ncclCommDestroy");
    }
  } catch (const Error& error) {
    write_log(Severity::kWarning, error.what());
    abandon(error.what());
  }
}

void Gpu::destroy(cudaStream_t stream) noexcept {
  drain();
  streams_.erase(stream);
  cudaStreamDestroy(stream);
}

void Gpu::destroy(cudaGraphExec_t graph) noexcept {
  drain();
  if (graphs_.erase(graph) > 0) cudaGraphExecDestroy(graph);
}

void Gpu::synchronize(cudaStream_t stream) {
  poll("the GPU", timeout_seconds_, [&] { return is_reached(cudaStreamQuery(stream)); });
}

void Gpu::synchronize(cudaEvent_t event) {
  poll("the GPU", timeout_seconds_, [&] { return is_reached(cudaEventQuery(event)); });
}

void Gpu::finish_call(ncclComm_t communicator) {
  poll("NCCL", timeout_seconds_, [&] { return state_of(communicator) == ncclSuccess; });
}

void Gpu::check_usable() const { check(failure_.empty(), "{}", failure_); }

void Gpu::drain() noexcept {
  if (!failure_.empty()) return;
  const bool unwinding = std::uncaught_exceptions() > 0;
  try {
    for (cudaStream_t stream : streams_) {
      poll("the GPU", unwinding ? kUnwindingSeconds : timeout_seconds_,
           [&] { return is_reached(cudaStreamQuery(stream)); });
    }
  } catch (const Error& error) {
    if (!unwinding) write_log(Severity::kError, error.what());
  }
}

void Gpu::poll(std::string_view what, double timeout_seconds, const std::function<bool()>& done) {
  check_usable();
  try {
    const Stopwatch waited;
    while (!done()) {
      if (waited.seconds() < kSpinSeconds) {
        std::this_thread::yield();
        continue;
      }
      for (ncclComm_t communicator : communicators_) state_of(communicator);
      // Without other ranks, work that takes long is not stuck.
      if (!communicators_.empty() && waited.seconds() >= timeout_seconds) {
        throw PeerError(
            fmt::format("timed out after {:g} s waiting for {}; another rank may have failed or hung",
                        timeout_seconds, what));
      }
      std::this_thread::sleep_for(kNap);
    }
  } catch (const Error& error) {
    abandon(error.what());
    throw;
  }
}

void Gpu::abandon(std::string_view cause) noexcept {
  failure_ = cause;
  if (options_.before_abort) options_.before_abort();
  // NCCL's abort waits until no graph refers to the communicator.
  for (cudaGraphExec_t graph : graphs_) cudaGraphExecDestroy(graph);
  graphs_.clear();
  if (communicators_.empty()) return;
  // As a group, or aborting one could wait for a kernel of the next.
  ncclGroupStart();
  for (ncclComm_t communicator : communicators_) ncclCommAbort(communicator);
  ncclGroupEnd();
  communicators_.clear();
}

}  // namespace titan::cuda
