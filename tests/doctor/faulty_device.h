#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "torchtitan_cpp/device/device.h"

namespace titan::testing {

// Another device, with whatever faults a test gives it.
class FaultyDevice : public Device {
 public:
  explicit FaultyDevice(std::unique_ptr<Device> device) : device_(std::move(device)) {}

  // Both may change what is run, and may stall.
  std::function<void(KernelSpec&)> on_prepare = [](KernelSpec&) {};
  std::function<void(const CollectiveSpec&, std::vector<void*>&)> on_collective = [](auto&, auto&) {};
  std::function<void()> on_launch = [] {};

  std::vector<std::unique_ptr<Kernel>> prepare(std::span<const KernelRequest> requests,
                                               const CompileOptions& options,
                                               CompileReport& report) override {
    std::vector<KernelRequest> changed(requests.begin(), requests.end());
    for (KernelRequest& request : changed) on_prepare(request.spec);
    std::vector<std::unique_ptr<Kernel>> kernels = device_->prepare(changed, options, report);
    for (auto& kernel : kernels) kernel = std::make_unique<FaultyKernel>(*this, std::move(kernel));
    return kernels;
  }
  std::unique_ptr<Communicator> connect(ProcessGroup& group) override {
    return std::make_unique<FaultyCommunicator>(*this, device_->connect(group));
  }

  DeviceInfo info() const override { return device_->info(); }
  std::unique_ptr<Memory> allocate(int64_t bytes) override { return device_->allocate(bytes); }
  std::unique_ptr<Memory> allocate_host(int64_t bytes) override { return device_->allocate_host(bytes); }
  std::unique_ptr<Stream> create_stream(StreamRole role) override { return device_->create_stream(role); }
  std::unique_ptr<Event> create_event() override { return device_->create_event(); }
  std::unique_ptr<Timestamp> create_timestamp() override { return device_->create_timestamp(); }
  std::unique_ptr<Replay> capture(Stream& origin, const std::function<void()>& enqueue) override {
    return device_->capture(origin, enqueue);
  }
  void set_timeout(double seconds) override { device_->set_timeout(seconds); }

 private:
  class FaultyKernel : public Kernel {
   public:
    FaultyKernel(FaultyDevice& faults, std::unique_ptr<Kernel> kernel)
        : faults_(faults), kernel_(std::move(kernel)) {}

    int64_t workspace_bytes() const override { return kernel_->workspace_bytes(); }
    void launch(Stream& stream, std::span<void* const> args, void* workspace) override {
      faults_.on_launch();
      kernel_->launch(stream, args, workspace);
    }

   private:
    FaultyDevice& faults_;
    std::unique_ptr<Kernel> kernel_;
  };

  class FaultyCommunicator : public Communicator {
   public:
    FaultyCommunicator(FaultyDevice& faults, std::unique_ptr<Communicator> communicator)
        : faults_(faults), communicator_(std::move(communicator)) {}

    void launch(const CollectiveSpec& spec, Stream& stream, std::span<void* const> args) override {
      std::vector<void*> changed(args.begin(), args.end());
      faults_.on_collective(spec, changed);
      communicator_->launch(spec, stream, changed);
    }

   private:
    FaultyDevice& faults_;
    std::unique_ptr<Communicator> communicator_;
  };

  std::unique_ptr<Device> device_;
};

}  // namespace titan::testing
