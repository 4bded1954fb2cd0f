#include "torchtitan_cpp/train/memory_snapshot.h"

#include <filesystem>
#include <utility>
#include <vector>

#include "torchtitan_cpp/base/files.h"
#include "torchtitan_cpp/base/json.h"
#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/train/memory_breakdown.h"

namespace titan {
namespace {

constexpr int kSnapshotVersion = 1;

Json state_json(const StateLayout& state) {
  Json json = Json::array();
  for (const auto& [name, array] : state.arrays()) {
    if (array.region.on_host) continue;
    json.push_back({{"name", name},
                    {"kind", name_of(state.kind_of(name))},
                    {"shape", describe(array.shape)},
                    {"offset", array.region.offset},
                    {"bytes", array.region.bytes}});
  }
  return json;
}

Json program_json(const Program& program, int64_t runs) {
  Json buffers = Json::array();
  for (const Temporary& buffer : program.temporaries) {
    buffers.push_back({{"name", buffer.name},
                       {"kind", name_of(buffer.kind)},
                       {"offset", buffer.place.offset},
                       {"bytes", buffer.place.bytes},
                       {"first_task", buffer.place.first_use},
                       {"last_task", buffer.place.last_use}});
  }
  return {{"name", program.name},
          {"runs", runs},
          {"tasks", program.tasks.size()},
          {"scratch_bytes", program.scratch_bytes},
          {"buffers", buffers}};
}

// In order, each with how often it runs.
std::vector<std::pair<const Program*, int64_t>> programs_of_step(const JobPlan& plan) {
  std::vector<std::pair<const Program*, int64_t>> programs;
  for (int64_t round = 0; round < plan.rounds(); ++round) {
    const Program* program = &plan.round_program(round, false);
    if (programs.empty() || programs.back().first != program) programs.emplace_back(program, 0);
    ++programs.back().second;
  }
  programs.emplace_back(&plan.update_program(), 1);
  return programs;
}

}  // namespace

void write_memory_snapshot(const JobPlan& plan, int rank) {
  if (plan.mesh().dp_rank() != 0 || plan.mesh().tp_rank() != 0) return;
  Json programs = Json::array();
  for (const auto& [program, runs] : programs_of_step(plan)) programs.push_back(program_json(*program, runs));
  const JobConfig& config = plan.config();
  const std::string folder =
      std::filesystem::path(config.job.dump_folder) / config.profiling.save_memory_snapshot_folder;
  create_folder(folder);
  const Json snapshot = {{"version", kSnapshotVersion},         {"rank", rank},
                         {"state_bytes", plan.state().bytes()}, {"scratch_bytes", plan.scratch_bytes()},
                         {"state", state_json(plan.state())},   {"programs", programs}};
  write_file_atomically(fmt::format("{}/rank{}_memory_snapshot.json", folder, rank),
                        format_json(snapshot, -1) + '\n');
  log_info("Wrote the memory snapshot to {}", folder);
}

}  // namespace titan
