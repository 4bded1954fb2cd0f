#include "torchtitan_cpp/backends/loader/open_device.h"

#include <dlfcn.h>

#include <filesystem>

#include "torchtitan_cpp/backends/cpu/cpu_device.h"
#include "torchtitan_cpp/backends/loader/cuda_plugin.h"
#include "torchtitan_cpp/backends/loader/gpu_choice.h"
#include "torchtitan_cpp/backends/loader/numa.h"
#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/base/paths.h"

namespace titan {
namespace {

std::string plugin_path() { return program_prefix() + "/lib/libtitan_cuda.so"; }

std::unique_ptr<Device> open_gpu(int gpu, const DeviceOptions& options) {
  bind_to_numa_node_of(pci_address_of(gpu));
  void* plugin = dlopen(plugin_path().c_str(), RTLD_NOW | RTLD_LOCAL);  // never closed: its objects escape
  void* entry = plugin == nullptr ? nullptr : dlsym(plugin, "titan_create_cuda_device");
  if (entry == nullptr) {
    refuse(
        "cannot load the CUDA backend: {}; put CUDA, cuDNN and NCCL on LD_LIBRARY_PATH, or use --job.device "
        "cpu",
        dlerror());
  }
  const auto create = reinterpret_cast<decltype(&titan_create_cuda_device)>(entry);
  return std::unique_ptr<Device>(create(gpu, options, &write_log));
}

}  // namespace

std::unique_ptr<Device> open_device(std::string_view choice, const DeviceOptions& options) {
  if (choice == "cpu") return cpu::create_device(options);
  if (choice != "auto" && choice != "cuda") refuse("job.device is \"{}\"; use auto, cuda or cpu", choice);

  const GpuProbe gpus = probe_gpus();
  if (gpus.count > 0 && std::filesystem::exists(plugin_path())) {
    return open_gpu(choose_gpu(gpus.count, options), options);
  }
  const std::string reason =
      gpus.count == 0
          ? gpus.why_none
          : fmt::format(
                "this machine has a GPU, but {} was not built (install the CUDA toolkit, cuDNN and "
                "NCCL, and build again)",
                plugin_path());
  if (choice == "cuda") refuse("job.device is cuda, but {}; --job.device cpu runs without a GPU", reason);
  if (slurm_gave_gpus())
    refuse("SLURM gave this job GPUs, but {}; --job.device cpu runs without them", reason);
  if (gpus.count > 0 || gpus.is_unusable)
    refuse("the GPU cannot be used: {}; --job.device cpu runs without it", reason);
  log_info("Running on the CPU: {}", reason);
  return cpu::create_device(options);
}

}  // namespace titan
