// Chooses the backend.
#pragma once

#include <memory>
#include <string_view>

#include "torchtitan_cpp/device/device.h"

namespace titan {

// `choice` is job.device: "cuda", "cpu", or "auto" for CUDA where a GPU is visible and otherwise the CPU,
// with the reason in the log. Refuses more ranks than GPUs, and never falls back from a GPU that cannot be
// used, or in a job that SLURM gave GPUs.
std::unique_ptr<Device> open_device(std::string_view choice, const DeviceOptions& options);

}  // namespace titan
