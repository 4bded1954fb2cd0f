#pragma once

#include <memory>

#include "torchtitan_cpp/device/device.h"

namespace titan::cpu {

// This rank's share of the host's cores and memory. Sets the process's thread_count().
std::unique_ptr<Device> create_device(const DeviceOptions& options);

}  // namespace titan::cpu
