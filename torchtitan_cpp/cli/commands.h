// The `titan` program's commands.
#pragma once

#include <span>
#include <string>

#include "torchtitan_cpp/cli/command_line.h"

namespace titan {

inline constexpr int kExitFailed = 1;
inline constexpr int kExitRefused = 2;  // running the same job again would not help
inline constexpr int kExitStopped = 3;  // by a signal, before training was complete

Command train_command();
Command eval_command();
Command plan_command();
Command doctor_command();
Command report_command();
Command config_command();
Command tokenize_command();
Command download_command();
Command generate_command();
Command export_command();

// What `titan plan` does without --search. It opens a device only for memory_estimation.disable_fake_mode.
int plan_job(JobConfig config, int ranks, int ranks_per_node, const DeviceOpener& open_device);

// On rank 0, after a refusal for lack of memory.
void log_layout_that_fits(const JobConfig& config, const DeviceInfo& device, int ranks, int ranks_per_node);

// Runs the command that the first argument names, and reports what it throws.
int run_titan(std::span<const std::string> arguments, const DeviceOpener& open_device);

}  // namespace titan
