#include "torchtitan_cpp/train/run_record.h"

#include <chrono>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/files.h"
#include "torchtitan_cpp/base/json.h"
#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/device/gather.h"
#include "torchtitan_cpp/models/costs.h"
#include "torchtitan_cpp/train/memory_breakdown.h"

namespace titan {
namespace {

constexpr int kRunRecordVersion = 1;

// By pipeline rank, the bytes of each kind.
OrderedJson gather_memory(Engine& engine, ProcessGroup& world) {
  std::vector<std::pair<MemoryKind, int64_t>> own;
  if (engine.plan().mesh().leads_stage()) {
    const MemoryBreakdown memory = memory_breakdown(engine.plan(), engine.executor().workspace_bytes());
    own.reserve(kMemoryKindCount);
    for (int index = 0; index < kMemoryKindCount; ++index)
      own.emplace_back(static_cast<MemoryKind>(index), memory.bytes.at(index));
  }
  OrderedJson stages = OrderedJson::array();
  for (const auto& kinds : gather_values(world, own)) {
    OrderedJson stage;
    for (const auto& [kind, bytes] : kinds) stage[std::string(name_of(kind))] = bytes;
    if (!kinds.empty()) stages.push_back(stage);
  }
  return stages;
}

OrderedJson changes_json(const std::vector<RunChange>& changes) {
  OrderedJson all = OrderedJson::array();
  for (const RunChange& change : changes)
    all.push_back(
        {{"step", change.step}, {"setting", change.setting}, {"from", change.from}, {"to", change.to}});
  return all;
}

}  // namespace

void write_run_record(Engine& engine, const DeviceInfo& device, const Progress& progress,
                      ProcessGroup& world) {
  const OrderedJson memory = gather_memory(engine, world);
  if (world.rank() != 0) return;
  const JobPlan& plan = engine.plan();
  const JobConfig& config = plan.config();
  const JobConfig::Profiling& profiling = config.profiling;
  OrderedJson json;
  json["version"] = kRunRecordVersion;
  json["started"] = std::chrono::system_clock::now().time_since_epoch() / std::chrono::milliseconds(1);
  json["first_step"] = progress.step + 1;
  json["steps"] = config.training.steps;
  json["description"] = config.job.description;
  json["parameters"] = plan.model().parameter_count();
  json["ranks"] = world.size();
  json["device"] = device.name;
  json["mesh"] = describe(plan.dims());
  json["tokens_per_step"] = plan.global_batch() * config.training.seq_len;
  json["flops_per_token"] = flops_per_token(plan.model());
  json["peak_flops"] = device.peak_flops;
  json["memory"] = memory;
  json["traces_folder"] = profiling.save_traces_folder;
  json["snapshot_folder"] =
      profiling.enable_memory_snapshot ? OrderedJson(profiling.save_memory_snapshot_folder) : OrderedJson();
  json["changes"] = changes_json(progress.changes);
  json["config"] = to_toml(config);
  try {
    write_file_atomically(config.job.dump_folder + "/run.json", format_json(json) + '\n');
  } catch (const Error& error) {
    log_warning("{}", error.what());  // only a report needs it
  }
}

}  // namespace titan
