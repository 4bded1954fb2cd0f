// The debug mode behind debug.check_kernel_access. Events and memory reuse are derived from what tasks
// declare, so a kernel that touches anything else would race unseen.
#pragma once

#include <memory>

#include "torchtitan_cpp/device/device.h"
#include "torchtitan_cpp/runtime/catalog.h"

namespace titan {

// Before each launch, runs the kernel twice on private copies of its arguments, between guard zones with two
// different fillings. Fails, naming the kernel, if it changes a guard or an input, or if its results depend
// on the filling. It blocks and allocates, and needs a deterministic kernel.
std::unique_ptr<Kernel> check_access(Device& device, const CatalogEntry& entry,
                                     std::unique_ptr<Kernel> kernel);

}  // namespace titan
