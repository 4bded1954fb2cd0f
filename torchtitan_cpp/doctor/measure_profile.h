// Measures the rates from which the planner estimates a step's time.
#pragma once

#include "torchtitan_cpp/device/device.h"
#include "torchtitan_cpp/plan/hardware.h"

namespace titan {

// All ranks work at once, as in training, and each rate is their mean. A link is measured only if the ranks
// span one. Collective.
HardwareProfile measure_profile(Device& device, ProcessGroup& world, const CompileOptions& compile);

}  // namespace titan
