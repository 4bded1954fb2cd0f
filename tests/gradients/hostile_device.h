#pragma once

#include <memory>

#include "torchtitan_cpp/device/device.h"

namespace titan::testing {

// The CPU, with fresh memory full of NaN. Unless `delay_seed` is 0, streams also stall at random before
// kernels and collectives, so that a missing event changes the result.
std::unique_ptr<Device> hostile_cpu(int local_size, uint32_t delay_seed);

}  // namespace titan::testing
