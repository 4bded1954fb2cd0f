// This machine's memory and processor, as Linux describes them.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "torchtitan_cpp/device/stream.h"

namespace titan::cpu {

constexpr int64_t kHugePage = 2 << 20;

// Pages cost nothing until they are touched. From kHugePage bytes on, they are huge where Linux allows.
std::unique_ptr<Memory> map_memory(int64_t bytes);

// What can be allocated without swapping, within the limits of this process's control groups. /proc and /sys
// are looked for under `root`.
int64_t available_memory(const std::string& root = "");

std::string processor_name();

}  // namespace titan::cpu
