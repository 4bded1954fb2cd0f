// The processor that one rank trains on. Everything above this interface is the same code on CPU and CUDA.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "torchtitan_cpp/device/communicator.h"
#include "torchtitan_cpp/device/kernel.h"
#include "torchtitan_cpp/device/stream.h"

namespace titan {

enum class DeviceKind : uint8_t { kCpu, kCuda };

struct DeviceOptions {
  int local_rank = 0;  // chooses the GPU
  int local_size = 1;  // ranks on this host, which share its cores and memory
  bool deterministic = false;
  bool emulate_float8 = false;  // widens float8 operands before multiplying, as the CPU always does
  // Called before a failed device aborts its collectives, which lets the work behind them run.
  std::function<void()> before_abort = nullptr;
};

struct DeviceInfo {
  DeviceKind kind = DeviceKind::kCpu;
  std::string name;             // for the log: the model, and on a CPU the threads and instruction set
  int64_t available_bytes = 0;  // what this rank may allocate
  double peak_flops = 0;        // dense bfloat16; 0 when unknown
  bool has_float8 = false;      // in hardware
  int capability = 0;           // a GPU's compute capability: 90 for 9.0
  int64_t pinnable_bytes = 0;   // of the host's memory, what a GPU's rank may offload to
};

// Pinned memory cannot be swapped or reclaimed, so a tenth is left for the processes themselves.
constexpr int64_t pinnable_share(int64_t host_bytes, int ranks) { return host_bytes / 10 * 9 / ranks; }

enum class StreamRole : uint8_t { kCompute, kCommunication };

// Work captured once and enqueued many times.
class Replay : public Handle {
 public:
  virtual void launch(Stream& stream) = 0;
};

// Outlives every object that it makes. Destroying a stream waits for its work, or abandons it after a
// failure.
class Device : public Handle {
 public:
  virtual DeviceInfo info() const = 0;

  virtual std::unique_ptr<Memory> allocate(int64_t bytes) = 0;
  virtual std::unique_ptr<Memory> allocate_host(int64_t bytes) = 0;  // pinned, where that matters
  virtual std::unique_ptr<Stream> create_stream(StreamRole role) = 0;
  virtual std::unique_ptr<Event> create_event() = 0;
  virtual std::unique_ptr<Timestamp> create_timestamp() = 0;

  // One kernel per request, in order. All compiling and planning happens here, never at a launch.
  virtual std::vector<std::unique_ptr<Kernel>> prepare(std::span<const KernelRequest> requests,
                                                       const CompileOptions& options,
                                                       CompileReport& report) = 0;

  // Collective over `group`, which need not outlive the result.
  virtual std::unique_ptr<Communicator> connect(ProcessGroup& group) = 0;

  // Captures what `enqueue` puts on `origin`, and on streams that fork from it and rejoin it by events.
  // Nothing runs. The same work must have run once before. Null, without calling `enqueue`, on a device that
  // cannot.
  virtual std::unique_ptr<Replay> capture(Stream& origin, const std::function<void()>& enqueue) = 0;

  // How long a synchronize() may wait on other ranks.
  virtual void set_timeout(double seconds) = 0;

  // Names what the host enqueues between the two, for the vendor's profiler if there is one. Ranges nest.
  virtual void push_range(const std::string& /*name*/) {}
  virtual void pop_range() {}
};

}  // namespace titan
