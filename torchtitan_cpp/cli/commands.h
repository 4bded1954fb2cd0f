// The `titan` program's commands. Each takes the arguments after its name and returns the exit status.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "torchtitan_cpp/train/trainer.h"

namespace titan {

inline constexpr int kExitFailed = 1;
inline constexpr int kExitRefused = 2;  // running the same job again would not help
inline constexpr int kExitStopped = 3;  // by a signal, before training was complete

using Arguments = std::span<const std::string>;

int train_command(Arguments arguments, const DeviceOpener& open_device);
int eval_command(Arguments arguments, const DeviceOpener& open_device);
int plan_command(Arguments arguments, const DeviceOpener& open_device);
int doctor_command(Arguments arguments, const DeviceOpener& open_device);
int config_command(Arguments arguments);
int tokenize_command(Arguments arguments);
int download_command(Arguments arguments);
int export_command(Arguments arguments);
int report_command(Arguments arguments);
int generate_command(Arguments arguments, const DeviceOpener& open_device);

bool asks_for_help(Arguments arguments);

// What `titan plan` does without --search. It opens a device only for memory_estimation.disable_fake_mode.
int plan_job(JobConfig config, int ranks, int ranks_per_node, const DeviceOpener& open_device);

// On rank 0, after a refusal for lack of memory.
void log_layout_that_fits(const JobConfig& config, const DeviceInfo& device, int ranks, int ranks_per_node);

// Removes every `NAME=VALUE` and `NAME VALUE`, and returns the last value.
std::optional<std::string> take_flag(std::vector<std::string>& flags, std::string_view name);

// Runs the command that the first argument names, and reports what it throws.
int run_titan(Arguments arguments, const DeviceOpener& open_device);

}  // namespace titan
