#include "torchtitan_cpp/backends/loader/gpu_choice.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <initializer_list>
#include <string_view>

#include "torchtitan_cpp/base/error.h"

namespace titan {
namespace {

// From cuda.h, which a machine without a toolkit lacks.
constexpr int kStubLibrary = 34;
constexpr int kNoDevice = 100;

const char* variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

bool is_set(const char* name) { return *variable(name) != '\0'; }
int64_t number_in(const char* name) { return std::strtoll(variable(name), nullptr, 10); }
bool mentions_gpu(const char* name) {
  return std::string_view(variable(name)).find("gpu") != std::string_view::npos;
}

// srun can show each task only its own GPU.
bool slurm_binds_gpus(int local_size) {
  return is_set("SLURM_GPUS_PER_TASK") || is_set("SLURM_GPU_BIND") || mentions_gpu("SLURM_TRES_PER_TASK") ||
         mentions_gpu("SLURM_TRES_BIND") || number_in("SLURM_GPUS_ON_NODE") >= local_size;
}

// The two ways of making NCCL accept several ranks on one GPU, which is of use for testing only.
bool nccl_shares_gpus() { return is_set("NCCL_HOSTID") || number_in("NCCL_MULTI_RANK_GPU_ENABLE") == 1; }

}  // namespace

GpuProbe probe_gpus() {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);  // never closed: it may have started threads
  // A container may be given the GPUs' devices, but not the driver's library.
  const auto without_driver = [](const char* why) {
    const char* mask = std::getenv("CUDA_VISIBLE_DEVICES");
    const bool is_hidden = mask != nullptr && (*mask == '\0' || *mask == '-');
    return GpuProbe{.why_none = why, .is_unusable = !is_hidden && access("/dev/nvidiactl", F_OK) == 0};
  };
  if (driver == nullptr)
    return without_driver("no NVIDIA driver is installed (libcuda.so.1 cannot be loaded)");
  const auto initialise = reinterpret_cast<int (*)(unsigned)>(dlsym(driver, "cuInit"));
  const auto count_devices = reinterpret_cast<int (*)(int*)>(dlsym(driver, "cuDeviceGetCount"));
  if (initialise == nullptr || count_devices == nullptr) {
    return {.why_none = "libcuda.so.1 is not NVIDIA's driver", .is_unusable = true};
  }
  int count = 0;
  int status = initialise(0);
  if (status == 0) status = count_devices(&count);
  if (status == kStubLibrary) return without_driver("libcuda.so.1 is the toolkit's stub, not a driver");
  if (status != 0 && status != kNoDevice) {
    return {.why_none = fmt::format("the NVIDIA driver failed with CUDA error {} (see nvidia-smi)", status),
            .is_unusable = true};
  }
  if (count > 0) return {.count = count};
  const char* mask = std::getenv("CUDA_VISIBLE_DEVICES");
  return {.why_none = mask == nullptr
                          ? "no GPU is visible"
                          : fmt::format("no GPU is visible with CUDA_VISIBLE_DEVICES=\"{}\"", mask)};
}

std::string pci_address_of(int gpu) {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (driver == nullptr) return "";
  const auto get_device = reinterpret_cast<int (*)(int*, int)>(dlsym(driver, "cuDeviceGet"));
  const auto get_address = reinterpret_cast<int (*)(char*, int, int)>(dlsym(driver, "cuDeviceGetPCIBusId"));
  int device = 0;
  std::array<char, 32> address{};
  if (get_device == nullptr || get_address == nullptr || get_device(&device, gpu) != 0) return "";
  return get_address(address.data(), address.size(), device) == 0 ? address.data() : "";
}

bool slurm_gave_gpus() {
  // The first two list device numbers, so "0" is a GPU there.
  return is_set("SLURM_JOB_GPUS") || is_set("SLURM_STEP_GPUS") || number_in("SLURM_GPUS_ON_NODE") > 0 ||
         std::ranges::any_of(
             std::initializer_list<const char*>{"SLURM_GPUS", "SLURM_GPUS_PER_NODE", "SLURM_GPUS_PER_TASK"},
             [](const char* name) { return is_set(name) && std::string_view(variable(name)) != "0"; });
}

int choose_gpu(int visible, const DeviceOptions& options) {
  if (options.local_size <= visible) return options.local_rank;
  if (visible == 1 && nccl_shares_gpus()) return 0;
  if (slurm_binds_gpus(options.local_size)) {
    refuse(
        "SLURM shows this rank {} of the GPUs of its host's {} ranks. NCCL must see them all, or it fails or "
        "does without NVLink. Ask for them with --gres=gpu:{} in place of --gpus-per-task, or add "
        "--gpu-bind=none to srun",
        visible, options.local_size, options.local_size);
  }
  refuse("{} ranks run on this host, but it has {} visible GPU{}; use NGPU={}, or --job.device cpu",
         options.local_size, visible, visible == 1 ? "" : "s", visible);
}

}  // namespace titan
