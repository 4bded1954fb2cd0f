#include "torchtitan_cpp/backends/cuda/cuda_stream.h"

#include <algorithm>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/numbers.h"

namespace titan::cuda {
namespace {

class CudaMemory final : public Memory {
 public:
  using Release = cudaError_t (*)(void*);

  CudaMemory(Gpu& gpu, void* data, Release release) : gpu_(gpu), data_(data), release_(release) {}
  ~CudaMemory() override {
    gpu_.drain();  // freeing would otherwise wait for ever on a broken collective
    release_(data_);
  }

  std::byte* data() const override { return static_cast<std::byte*>(data_); }

 private:
  Gpu& gpu_;
  void* data_;
  Release release_;
};

class CudaEvent final : public Event {
 public:
  explicit CudaEvent(Gpu& gpu) : gpu_(gpu) {
    check_cuda(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming), "cudaEventCreateWithFlags");
  }
  ~CudaEvent() override { cudaEventDestroy(event_); }

  void synchronize() override { gpu_.synchronize(event_); }
  cudaEvent_t get() const { return event_; }

 private:
  Gpu& gpu_;
  cudaEvent_t event_ = nullptr;
};

class CudaTimestamp final : public Timestamp {
 public:
  CudaTimestamp() {
    check_cuda(cudaEventCreateWithFlags(&event_, cudaEventDefault), "cudaEventCreateWithFlags");
  }
  ~CudaTimestamp() override { cudaEventDestroy(event_); }

  double seconds_since(const Timestamp& other) const override {
    float milliseconds = 0;
    check_cuda(cudaEventElapsedTime(&milliseconds, dynamic_cast<const CudaTimestamp&>(other).event_, event_),
               "cudaEventElapsedTime");
    return 1e-3 * milliseconds;
  }
  cudaEvent_t get() const { return event_; }

 private:
  cudaEvent_t event_ = nullptr;
};

class CudaStream final : public Stream {
 public:
  CudaStream(Gpu& gpu, StreamRole role) : gpu_(gpu) {
    // A collective should start as soon as it can, since other ranks wait for it.
    int lowest = 0;
    int highest = 0;
    check_cuda(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "cudaDeviceGetStreamPriorityRange");
    check_cuda(cudaStreamCreateWithPriority(&stream_, cudaStreamNonBlocking,
                                            role == StreamRole::kCommunication ? highest : lowest),
               "cudaStreamCreateWithPriority");
    gpu_.add(stream_);
  }
  ~CudaStream() override { gpu_.destroy(stream_); }

  void record(Event& event) override {
    check_cuda(cudaEventRecord(dynamic_cast<CudaEvent&>(event).get(), stream_), "cudaEventRecord");
  }
  // A capture turns a plain record into an edge of the graph, which reads no clock. An external one becomes a
  // node, but is an error outside a capture.
  void stamp(Timestamp& timestamp) override {
    cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    check_cuda(cudaStreamIsCapturing(stream_, &capture), "cudaStreamIsCapturing");
    const unsigned flags =
        capture == cudaStreamCaptureStatusNone ? cudaEventRecordDefault : cudaEventRecordExternal;
    check_cuda(cudaEventRecordWithFlags(dynamic_cast<CudaTimestamp&>(timestamp).get(), stream_, flags),
               "cudaEventRecordWithFlags");
  }
  void wait(Event& event) override {
    check_cuda(cudaStreamWaitEvent(stream_, dynamic_cast<CudaEvent&>(event).get(), cudaEventWaitDefault),
               "cudaStreamWaitEvent");
  }
  void copy_to_device(void* device, const void* host, int64_t bytes) override {
    check_cuda(cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, stream_), "a copy to the GPU");
  }
  void copy_to_host(void* host, const void* device, int64_t bytes) override {
    check_cuda(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, stream_), "a copy from the GPU");
  }
  void synchronize() override { gpu_.synchronize(stream_); }
  cudaStream_t get() const { return stream_; }

 private:
  Gpu& gpu_;
  cudaStream_t stream_ = nullptr;
};

class CudaReplay final : public Replay {
 public:
  CudaReplay(Gpu& gpu, cudaGraph_t graph) : gpu_(gpu) {
    // The flag keeps the priority of the stream that each kernel was captured on.
    check_cuda(cudaGraphInstantiateWithFlags(&executable_, graph, cudaGraphInstantiateFlagUseNodePriority),
               "cudaGraphInstantiateWithFlags");
    gpu_.add(executable_);
  }
  ~CudaReplay() override { gpu_.destroy(executable_); }

  void launch(Stream& stream) override {
    gpu_.check_usable();
    check_cuda(cudaGraphLaunch(executable_, native(stream)), "cudaGraphLaunch");
  }

 private:
  Gpu& gpu_;
  cudaGraphExec_t executable_ = nullptr;
};

}  // namespace

std::unique_ptr<Memory> allocate_on_device(Gpu& gpu, int64_t bytes) {
  void* data = nullptr;
  const cudaError_t status = cudaMalloc(&data, std::max<int64_t>(bytes, 1));
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();  // clears it, so that no library reports it as its own
    refuse("{} has no room for {} more; use more GPUs, a smaller batch or activation checkpointing",
           gpu.name(), format_bytes(bytes));
  }
  check_cuda(status, "cudaMalloc");
  return std::make_unique<CudaMemory>(gpu, data, &cudaFree);
}

std::unique_ptr<Memory> allocate_pinned(Gpu& gpu, int64_t bytes) {
  void* data = nullptr;
  check_cuda(cudaHostAlloc(&data, std::max<int64_t>(bytes, 1), cudaHostAllocDefault),
             fmt::format("pinning {} of host memory", format_bytes(bytes)));
  return std::make_unique<CudaMemory>(gpu, data, &cudaFreeHost);
}

std::unique_ptr<Stream> make_stream(Gpu& gpu, StreamRole role) {
  return std::make_unique<CudaStream>(gpu, role);
}

std::unique_ptr<Event> make_event(Gpu& gpu) { return std::make_unique<CudaEvent>(gpu); }

std::unique_ptr<Timestamp> make_timestamp() { return std::make_unique<CudaTimestamp>(); }

std::unique_ptr<Replay> capture_graph(Gpu& gpu, Stream& origin, const std::function<void()>& enqueue) {
  // Thread-local, so that the data loader's and NCCL's threads are free to do as they like.
  check_cuda(cudaStreamBeginCapture(native(origin), cudaStreamCaptureModeThreadLocal),
             "cudaStreamBeginCapture");
  cudaGraph_t graph = nullptr;
  try {
    enqueue();
  } catch (...) {
    if (cudaStreamEndCapture(native(origin), &graph) == cudaSuccess) cudaGraphDestroy(graph);
    throw;
  }
  check_cuda(cudaStreamEndCapture(native(origin), &graph), "capturing a CUDA graph");
  const std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)> owner(graph, &cudaGraphDestroy);
  return std::make_unique<CudaReplay>(gpu, graph);
}

cudaStream_t native(Stream& stream) { return dynamic_cast<CudaStream&>(stream).get(); }

}  // namespace titan::cuda
