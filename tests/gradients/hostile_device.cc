#include "tests/gradients/hostile_device.h"

#include <algorithm>
#include <chrono>
#include <random>
#include <thread>

#include "torchtitan_cpp/backends/cpu/cpu_device.h"
#include "torchtitan_cpp/backends/cpu/cpu_kernel.h"

namespace titan::testing {
namespace {

class Stall : public cpu::CpuKernel {
 public:
  void run(std::span<void* const> /*args*/, void* /*workspace*/) override {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
};

// Used by the host thread only.
class Staller {
 public:
  explicit Staller(uint32_t seed) : enabled_(seed != 0), random_(seed) {}

  void maybe_stall(Stream& stream, uint32_t one_in) {
    if (enabled_ && random_() % one_in == 0) stall_.launch(stream, {}, nullptr);
  }

 private:
  bool enabled_;
  std::mt19937 random_;
  Stall stall_;
};

class LateKernel : public Kernel {
 public:
  LateKernel(std::unique_ptr<Kernel> kernel, Staller& staller)
      : kernel_(std::move(kernel)), staller_(staller) {}

  int64_t workspace_bytes() const override { return kernel_->workspace_bytes(); }
  void launch(Stream& stream, std::span<void* const> args, void* workspace) override {
    staller_.maybe_stall(stream, 20);
    kernel_->launch(stream, args, workspace);
  }

 private:
  std::unique_ptr<Kernel> kernel_;
  Staller& staller_;
};

class LateCommunicator : public Communicator {
 public:
  LateCommunicator(std::unique_ptr<Communicator> communicator, Staller& staller)
      : communicator_(std::move(communicator)), staller_(staller) {}

  void launch(const CollectiveSpec& spec, Stream& stream, std::span<void* const> args) override {
    staller_.maybe_stall(stream, 2);
    communicator_->launch(spec, stream, args);
  }

 private:
  std::unique_ptr<Communicator> communicator_;
  Staller& staller_;
};

class HostileCpu : public Device {
 public:
  HostileCpu(int local_size, uint32_t delay_seed)
      : cpu_(cpu::create_device({.local_size = local_size})), staller_(delay_seed) {}

  std::unique_ptr<Memory> allocate(int64_t bytes) override {
    std::unique_ptr<Memory> memory = cpu_->allocate(bytes);
    std::fill_n(memory->data(), bytes, std::byte{0xff});
    return memory;
  }

  std::vector<std::unique_ptr<Kernel>> prepare(std::span<const KernelRequest> requests,
                                               const CompileOptions& options,
                                               CompileReport& report) override {
    std::vector<std::unique_ptr<Kernel>> kernels = cpu_->prepare(requests, options, report);
    for (std::unique_ptr<Kernel>& kernel : kernels)
      kernel = std::make_unique<LateKernel>(std::move(kernel), staller_);
    return kernels;
  }

  std::unique_ptr<Communicator> connect(ProcessGroup& group) override {
    return std::make_unique<LateCommunicator>(cpu_->connect(group), staller_);
  }

  DeviceInfo info() const override { return cpu_->info(); }
  std::unique_ptr<Memory> allocate_host(int64_t bytes) override { return cpu_->allocate_host(bytes); }
  std::unique_ptr<Stream> create_stream(StreamRole role) override { return cpu_->create_stream(role); }
  std::unique_ptr<Event> create_event() override { return cpu_->create_event(); }
  std::unique_ptr<Timestamp> create_timestamp() override { return cpu_->create_timestamp(); }
  std::unique_ptr<Replay> capture(Stream& origin, const std::function<void()>& enqueue) override {
    return cpu_->capture(origin, enqueue);
  }
  void set_timeout(double seconds) override { cpu_->set_timeout(seconds); }

 private:
  std::unique_ptr<Device> cpu_;
  Staller staller_;
};

}  // namespace

std::unique_ptr<Device> hostile_cpu(int local_size, uint32_t delay_seed) {
  return std::make_unique<HostileCpu>(local_size, delay_seed);
}

}  // namespace titan::testing
