// This machine's memory and processor, as Linux describes them.
#pragma once

#include <cstdint>
#include <string>

namespace titan {

// What can be allocated without swapping, within the limits of this process's control groups. /proc and /sys
// are looked for under `root`.
int64_t available_memory(const std::string& root = "");

std::string processor_name();

}  // namespace titan
