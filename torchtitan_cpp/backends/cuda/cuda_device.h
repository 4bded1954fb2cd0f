// The CUDA backend: cuBLASLt, cuDNN, NCCL, and kernels compiled by NVRTC.
#pragma once

#include <memory>
#include <string_view>

#include "torchtitan_cpp/device/device.h"

namespace titan::cuda {

// `gpu` counts among the visible ones.
std::unique_ptr<Device> create_device(int gpu, const DeviceOptions& options);

// Dense bfloat16 FLOP/s from NVIDIA's data sheets, by the driver's name for the GPU; 0 for any other.
double peak_flops_of(std::string_view name);

}  // namespace titan::cuda
