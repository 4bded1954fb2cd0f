#include "torchtitan_cpp/backends/cuda/cuda_device.h"

#include <algorithm>
#include <utility>

#include "torchtitan_cpp/backends/cuda/cuda_stream.h"
#include "torchtitan_cpp/backends/cuda/embedded.h"
#include "torchtitan_cpp/backends/cuda/kernels.h"
#include "torchtitan_cpp/backends/cuda/nccl_communicator.h"
#include "torchtitan_cpp/backends/cuda/nvtx_ranges.h"
#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/machine.h"
#include "torchtitan_cpp/base/overloaded.h"
#include "torchtitan_cpp/base/stopwatch.h"
#include "torchtitan_cpp/device/gpu_peaks.h"

namespace titan::cuda {
namespace {

// Left free for what libraries take during the first step: their kernels, and graphs.
constexpr int64_t kReservedBytes = int64_t{1} << 30;

class CudaDevice final : public Device {
 public:
  CudaDevice(int index, const DeviceOptions& options)
      : gpu_(index, options),
        blas_(gpu_),
        cudnn_(open_cudnn()),
        pinnable_bytes_(pinnable_share(available_memory(), options.local_size)) {}

  DeviceInfo info() const override {
    size_t free = 0;
    size_t total = 0;
    check_cuda(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
    return {.kind = DeviceKind::kCuda,
            .name = gpu_.name(),
            .available_bytes = std::max<int64_t>(static_cast<int64_t>(free) - kReservedBytes, 0),
            .peak_flops = peak_flops_of(gpu_.name()),
            .has_float8 = gpu_.has_float8(),
            .capability = gpu_.capability(),
            .pinnable_bytes = pinnable_bytes_};
  }

  std::unique_ptr<Memory> allocate(int64_t bytes) override { return allocate_on_device(gpu_, bytes); }
  std::unique_ptr<Memory> allocate_host(int64_t bytes) override { return allocate_pinned(gpu_, bytes); }
  std::unique_ptr<Stream> create_stream(StreamRole role) override { return make_stream(gpu_, role); }
  std::unique_ptr<Event> create_event() override { return make_event(gpu_); }
  std::unique_ptr<Timestamp> create_timestamp() override { return make_timestamp(); }

  std::vector<std::unique_ptr<Kernel>> prepare(std::span<const KernelRequest> requests,
                                               const CompileOptions& options,
                                               CompileReport& report) override {
    const Stopwatch generating;
    std::vector<CudaSource> generated;
    std::vector<Source> sources;
    // First, because it takes longest.
    if (!handwritten_) sources.push_back({"handwritten", std::string(kKernelsSource)});
    for (const KernelRequest& request : requests) {
      if (const auto* program = std::get_if<RowProgram>(&request.spec)) {
        // Prefixed, since CUDA has functions with names such as "norm".
        generated.push_back(generate_cuda_source(*program, "titan_" + request.name));
        sources.push_back({request.name, generated.back().text});
      }
    }
    report.generated_kernels += static_cast<int>(generated.size());
    report.generate_seconds += generating.seconds();

    const Stopwatch compiling;
    std::vector<std::string> cubins = compile_cached(sources, gpu_, options, report);
    report.compile_seconds += compiling.seconds();

    const Stopwatch loading;
    if (!handwritten_) handwritten_ = std::make_unique<Module>(gpu_, std::move(cubins.front()));
    const Toolbox tools{gpu_, blas_, *cudnn_, *handwritten_};
    const std::span<std::string> generated_cubins = std::span(cubins).last(generated.size());
    size_t next = 0;
    const auto load_next = [&](const RowProgram& /*program*/) {
      const size_t i = next++;
      return make_row_kernel(std::make_unique<Module>(gpu_, std::move(generated_cubins[i])), generated[i]);
    };
    const auto plan = [&](const auto& spec) { return make_kernel(tools, spec); };
    std::vector<std::unique_ptr<Kernel>> kernels;
    for (const KernelRequest& request : requests) {
      kernels.push_back(std::visit(Overloaded{load_next, plan}, request.spec));
    }
    report.load_seconds += loading.seconds();
    return kernels;
  }

  std::unique_ptr<Communicator> connect(ProcessGroup& group) override {
    if (!float_order_) {
      check_nccl_setup();
      const Source source{"float_order", std::string(kFloatOrderSource)};
      float_order_ = std::make_unique<Module>(gpu_, compile(source, gpu_.capability()));
    }
    return connect_nccl(gpu_, group, float_order_->find("convert_float_order"));
  }

  std::unique_ptr<Replay> capture(Stream& origin, const std::function<void()>& enqueue) override {
    if (float_order_ && !std::exchange(has_captured_, true)) warn_if_graphs_serialise_collectives();
    return capture_graph(gpu_, origin, enqueue);
  }

  void set_timeout(double seconds) override { gpu_.set_timeout(seconds); }

  void push_range(const std::string& name) override { push_nvtx_range(name.c_str()); }
  void pop_range() override { pop_nvtx_range(); }

 private:
  Gpu gpu_;
  Blas blas_;
  std::unique_ptr<Cudnn> cudnn_;
  int64_t pinnable_bytes_;  // found before any rank of this host has pinned some
  std::unique_ptr<Module> handwritten_;
  std::unique_ptr<Module> float_order_;  // once there is a communicator
  bool has_captured_ = false;
};

}  // namespace

std::unique_ptr<Device> create_device(int gpu, const DeviceOptions& options) {
  configure_nccl(options);
  return std::make_unique<CudaDevice>(gpu, options);
}

}  // namespace titan::cuda
