// The CPU device's allocations.
#pragma once

#include <cstdint>
#include <memory>

#include "torchtitan_cpp/device/stream.h"

namespace titan::cpu {

constexpr int64_t kHugePage = 2 << 20;

// Pages cost nothing until they are touched. From kHugePage bytes on, they are huge where Linux allows.
std::unique_ptr<Memory> map_memory(int64_t bytes);

}  // namespace titan::cpu
