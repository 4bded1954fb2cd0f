// The one symbol that libtitan_cuda.so exports.
//
// The plug-in has its own copy of base/, so it is handed the program's log. Exceptions cross the boundary as
// they are: both sides share one C++ runtime, which matches types by name.
#pragma once

#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/device/device.h"

// The caller owns the result. `gpu` counts among the visible ones.
extern "C" titan::Device* titan_create_cuda_device(int gpu, const titan::DeviceOptions& options,
                                                   titan::LogWriter log);
