// The CUDA backend: cuBLASLt, cuDNN, NCCL, and kernels compiled by NVRTC.
#pragma once

#include <memory>

#include "torchtitan_cpp/device/device.h"

namespace titan::cuda {

// `gpu` counts among the visible ones.
std::unique_ptr<Device> create_device(int gpu, const DeviceOptions& options);

}  // namespace titan::cuda
