#include "torchtitan_cpp/backends/cpu/cpu_device.h"

#include <utility>

#include "torchtitan_cpp/backends/cpu/blocks.h"
#include "torchtitan_cpp/backends/cpu/cpu_stream.h"
#include "torchtitan_cpp/backends/cpu/gemm.h"
#include "torchtitan_cpp/backends/cpu/host.h"
#include "torchtitan_cpp/backends/cpu/operations.h"
#include "torchtitan_cpp/backends/cpu/rows/row_kernels.h"
#include "torchtitan_cpp/backends/cpu/threads.h"
#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/machine.h"
#include "torchtitan_cpp/base/overloaded.h"

namespace titan::cpu {
namespace {

class CpuCommunicator : public Communicator {
 public:
  explicit CpuCommunicator(std::unique_ptr<HostCollectives> collectives)
      : collectives_(std::move(collectives)) {}

  void launch(const CollectiveSpec& spec, Stream& stream, std::span<void* const> args) override {
    dynamic_cast<CpuStream&>(stream).enqueue(
        [this, &spec, copy = std::vector(args.begin(), args.end())] { collectives_->run(spec, copy); });
  }

 private:
  std::unique_ptr<HostCollectives> collectives_;
};

class CpuDevice : public Device {
 public:
  explicit CpuDevice(const DeviceOptions& options) {
    undo_openmp_binding();
    set_thread_count(default_thread_count(options.local_size));
    info_.name =
        fmt::format("{} ({} thread{}, {}{})", processor_name(), thread_count(),
                    thread_count() == 1 ? "" : "s", simd_name(), has_bfloat16_hardware() ? ", bf16" : "");
    info_.available_bytes = available_memory() / options.local_size;
  }

  DeviceInfo info() const override { return info_; }

  std::unique_ptr<Memory> allocate(int64_t bytes) override { return map_memory(bytes); }
  std::unique_ptr<Memory> allocate_host(int64_t bytes) override { return map_memory(bytes); }
  std::unique_ptr<Stream> create_stream(StreamRole /*role*/) override {
    return std::make_unique<CpuStream>(streams_);
  }
  std::unique_ptr<Event> create_event() override { return std::make_unique<CpuEvent>(streams_); }
  std::unique_ptr<Timestamp> create_timestamp() override { return std::make_unique<CpuTimestamp>(); }

  std::vector<std::unique_ptr<Kernel>> prepare(std::span<const KernelRequest> requests,
                                               const CompileOptions& options,
                                               CompileReport& report) override {
    std::vector<KernelRequest> row_requests;  // together, so that they share a run of the compiler
    for (const KernelRequest& request : requests) {
      if (std::holds_alternative<RowProgram>(request.spec)) row_requests.push_back(request);
    }
    std::vector<std::unique_ptr<Kernel>> row_kernels = prepare_row_kernels(row_requests, options, report);

    size_t next_row_kernel = 0;
    const Overloaded kernel_for{
        [&](const RowProgram& /*program*/) { return std::move(row_kernels.at(next_row_kernel++)); },
        [](const auto& spec) -> std::unique_ptr<Kernel> { return make_kernel(spec); }};
    std::vector<std::unique_ptr<Kernel>> kernels;
    for (const KernelRequest& request : requests) kernels.push_back(std::visit(kernel_for, request.spec));
    return kernels;
  }

  std::unique_ptr<Communicator> connect(ProcessGroup& group) override {
    return std::make_unique<CpuCommunicator>(group.host_collectives());
  }

  std::unique_ptr<Replay> capture(Stream& /*origin*/, const std::function<void()>& /*enqueue*/) override {
    return nullptr;
  }

  // Only host collectives wait on other ranks, and they obey ProcessGroup::set_timeout.
  void set_timeout(double /*seconds*/) override {}

 private:
  DeviceInfo info_;
  StreamGroup streams_;
};

}  // namespace

std::unique_ptr<Device> create_device(const DeviceOptions& options) {
  return std::make_unique<CpuDevice>(options);
}

}  // namespace titan::cpu
