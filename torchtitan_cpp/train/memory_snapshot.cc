#include "torchtitan_cpp/train/memory_snapshot.h"

#include <filesystem>
#include <utility>
#include <vector>

#include "torchtitan_cpp/base/files.h"
#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/metrics/json_text.h"
#include "torchtitan_cpp/train/memory_breakdown.h"

namespace titan {
namespace {

constexpr int kSnapshotVersion = 1;

std::string state_json(const StateLayout& state) {
  std::string json = "[";
  for (const auto& [name, array] : state.arrays()) {
    if (array.region.on_host) continue;
    append_item(json, fmt::format(R"({{"name": {}, "kind": "{}", "shape": "{}", "offset": {}, "bytes": {}}})",
                                  json_string(name), name_of(state.kind_of(name)), describe(array.shape),
                                  array.region.offset, array.region.bytes));
  }
  return json + ']';
}

std::string program_json(const Program& program, int64_t runs) {
  std::string buffers = "[";
  for (const Temporary& buffer : program.temporaries) {
    append_item(buffers, fmt::format(R"({{"name": {}, "kind": "{}", "offset": {}, "bytes": {}, )"
                                     R"("first_task": {}, "last_task": {}}})",
                                     json_string(buffer.name), name_of(buffer.kind), buffer.place.offset,
                                     buffer.place.bytes, buffer.place.first_use, buffer.place.last_use));
  }
  return fmt::format(R"({{"name": {}, "runs": {}, "tasks": {}, "scratch_bytes": {}, "buffers": {}]}})",
                     json_string(program.name), runs, program.tasks.size(), program.scratch_bytes, buffers);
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
  std::string programs = "[";
  for (const auto& [program, runs] : programs_of_step(plan))
    append_item(programs, program_json(*program, runs));
  const JobConfig& config = plan.config();
  const std::string folder =
      std::filesystem::path(config.job.dump_folder) / config.profiling.save_memory_snapshot_folder;
  create_folder(folder);
  write_file_atomically(fmt::format("{}/rank{}_memory_snapshot.json", folder, rank),
                        fmt::format(R"({{"version": {}, "rank": {}, "state_bytes": {}, "scratch_bytes": {},)"
                                    "\n"
                                    R"("state": {},)"
                                    "\n"
                                    R"("programs": {}]}})"
                                    "\n",
                                    kSnapshotVersion, rank, plan.state().bytes(), plan.scratch_bytes(),
                                    state_json(plan.state()), programs));
  log_info("Wrote the memory snapshot to {}", folder);
}

}  // namespace titan
