// The `titan` program's commands. Each takes the arguments after its name and returns the exit status.
#pragma once

#include <span>
#include <string>

#include "torchtitan_cpp/train/trainer.h"

namespace titan {

inline constexpr int kExitFailed = 1;
inline constexpr int kExitRefused = 2;  // running the same job again would not help
inline constexpr int kExitStopped = 3;  // by a signal, before training was complete

using Arguments = std::span<const std::string>;

int train_command(Arguments arguments, const DeviceOpener& open_device);
int doctor_command(Arguments arguments, const DeviceOpener& open_device);
int config_command(Arguments arguments);
int tokenize_command(Arguments arguments);
int download_command(Arguments arguments);
int export_command(Arguments arguments);
int report_command(Arguments arguments);
int generate_command(Arguments arguments, const DeviceOpener& open_device);

bool asks_for_help(Arguments arguments);

// Runs the command that the first argument names, and reports what it throws.
int run_titan(Arguments arguments, const DeviceOpener& open_device);

}  // namespace titan
