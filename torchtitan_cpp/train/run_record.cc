#include "torchtitan_cpp/train/run_record.h"

#include <chrono>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/files.h"
#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/metrics/json_text.h"
#include "torchtitan_cpp/models/costs.h"
#include "torchtitan_cpp/train/memory_breakdown.h"

namespace titan {
namespace {

constexpr int kRunRecordVersion = 1;

// By pipeline rank, the bytes of each kind.
std::string gather_memory(Engine& engine, ProcessGroup& world) {
  std::string own;
  if (engine.plan().mesh().leads_stage()) {
    const MemoryBreakdown memory = memory_breakdown(engine.plan(), engine.executor().workspace_bytes());
    for (int index = 0; index < kMemoryKindCount; ++index) {
      const auto kind = static_cast<MemoryKind>(index);
      own += fmt::format(R"({}"{}": {})", own.empty() ? "" : ", ", name_of(kind), memory[kind]);
    }
  }
  std::string all = "[";
  for (const std::string& stage : world.all_gather(own)) {
    if (!stage.empty()) append_item(all, "{" + stage + "}");
  }
  return all + ']';
}

std::string changes_json(const std::vector<RunChange>& changes) {
  std::string all = "[";
  for (const RunChange& change : changes) {
    append_item(all,
                fmt::format(R"({{"step": {}, "setting": {}, "from": {}, "to": {}}})", change.step,
                            json_string(change.setting), json_string(change.from), json_string(change.to)));
  }
  return all + ']';
}

}  // namespace

void write_run_record(Engine& engine, const DeviceInfo& device, const Progress& progress,
                      ProcessGroup& world) {
  const std::string memory = gather_memory(engine, world);
  if (world.rank() != 0) return;
  const JobPlan& plan = engine.plan();
  const JobConfig& config = plan.config();
  const JobConfig::Profiling& profiling = config.profiling;
  std::string json = "{";
  const auto add = [&](std::string_view key, const auto& value) {
    append_item(json, fmt::format(R"("{}": {})", key, value));
  };
  add("version", kRunRecordVersion);
  add("started", std::chrono::system_clock::now().time_since_epoch() / std::chrono::milliseconds(1));
  add("first_step", progress.step + 1);
  add("steps", config.training.steps);
  add("description", json_string(config.job.description));
  add("parameters", plan.model().parameter_count());
  add("ranks", world.size());
  add("device", json_string(device.name));
  add("mesh", json_string(describe(plan.dims())));
  add("tokens_per_step", plan.global_batch() * config.training.seq_len);
  add("flops_per_token", flops_per_token(plan.model()));
  add("peak_flops", device.peak_flops);
  add("memory", memory);
  add("traces_folder", json_string(profiling.save_traces_folder));
  add("snapshot_folder",
      profiling.enable_memory_snapshot ? json_string(profiling.save_memory_snapshot_folder) : "null");
  add("changes", changes_json(progress.changes));
  add("config", json_string(to_toml(config)));
  try {
    write_file_atomically(config.job.dump_folder + "/run.json", json + "\n}\n");
  } catch (const Error& error) {
    log_warning("{}", error.what());  // only a report needs it
  }
}

}  // namespace titan
