// Plans for tests that need no device.
#pragma once

#include <algorithm>
#include <iterator>
#include <memory>
#include <sstream>
#include <string>

#include "torchtitan_cpp/train/job_plan.h"

namespace titan::testing {

inline const DeviceInfo kH100{.kind = DeviceKind::kCuda, .name = "H100", .has_float8 = true};

// Four blocks of the debug model, unless the flags say otherwise.
inline std::unique_ptr<JobPlan> plan(int ranks, const std::string& flags, int rank = 0,
                                     const DeviceInfo& device = kH100, const JobConfig::MemoryUse& use = {}) {
  std::istringstream words(
      "--model.n_layers=4 --training.seq_len=96 --training.batch_size=2 --activation_checkpoint.mode=none " +
      flags);
  JobConfig config = load_job_config(std::vector<std::string>(std::istream_iterator<std::string>(words), {}));
  config.memory_use = use;
  return std::make_unique<JobPlan>(config, resolve_model_args(config, 272), device, rank, ranks);
}

inline const Program& last_round(const JobPlan& job) { return job.round_program(job.rounds() - 1, false); }

inline int64_t count_on(Channel channel, const Program& program) {
  return std::ranges::count(program.tasks, channel, &Task::channel);
}

inline int64_t bytes_of(CollectiveKind kind, const JobPlan& job) {
  return traffic_of(last_round(job), job.catalog()).bytes.at(static_cast<size_t>(kind));
}

// The matmul FLOPs that the compute stream may run while a collective is under way: those of the tasks after
// the last one that the collective waits for, and before the first one that waits for it.
inline double flops_hiding(int collective, const Program& program, const Catalog& catalog) {
  const Channel channel = program.tasks[collective].channel;
  int start = -1;
  for (int i = 0; i <= collective; ++i) {
    for (const int earlier : program.tasks[i].waits) {
      if (program.tasks[i].channel == channel) start = std::max(start, earlier);
    }
  }
  double flops = 0;
  for (int i = start + 1; i < std::ssize(program.tasks); ++i) {
    const auto* spec = std::get_if<KernelSpec>(&catalog.at(program.tasks[i].entry).work);
    if (spec == nullptr) continue;
    const auto is_it_or_later = [&](int earlier) {
      return earlier >= collective && program.tasks[earlier].channel == channel;
    };
    if (std::ranges::any_of(program.tasks[i].waits, is_it_or_later)) break;
    flops += flops_of(*spec);
  }
  return flops;
}

// How many of a channel's collectives have less than `flops` to hide behind.
inline int count_exposed(Channel channel, const JobPlan& job, double flops) {
  const Program& program = last_round(job);
  int exposed = 0;
  for (int i = 0; i < std::ssize(program.tasks); ++i) {
    exposed += program.tasks[i].channel == channel && flops_hiding(i, program, job.catalog()) < flops ? 1 : 0;
  }
  return exposed;
}

}  // namespace titan::testing
