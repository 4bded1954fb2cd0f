#include "torchtitan_cpp/train/frozen_base.h"

#include <algorithm>
#include <filesystem>

#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/checkpoint/saved_weights.h"
#include "torchtitan_cpp/device/gather.h"
#include "torchtitan_cpp/train/agreement.h"

namespace titan {
namespace {

void refuse_other_tuning(const Checkpoint& checkpoint, const JobPlan& plan) {
  const CheckpointIndex& index = checkpoint.index();
  const std::vector<Parameter>& parameters = plan.model().parameters;
  const Lora was = index.lora.value_or(Lora());
  const Lora is = lora_of(plan.config().lora).value_or(Lora());
  const auto is_saved_if_trained = [&](const Parameter& each) {
    return index.tensors.contains(each.name) != each.frozen;
  };
  const auto adapters = std::ranges::count(parameters, ParameterKind::kAdapter, &Parameter::kind);
  const bool is_same = was.rank == is.rank && was.alpha == is.alpha &&
                       std::ranges::all_of(parameters, is_saved_if_trained) &&
                       (!index.lora || adapters == std::ssize(parameters_of(adapters_for(parameters, was))));
  if (is_same) return;
  refuse(
      "{} trained other weights than this job would: its [lora] or training.frozen_modules differ, as its {} "
      "shows. Give "
      "the job those, or start a new run from it with checkpoint.initial_load_path, in another "
      "job.dump_folder",
      checkpoint.folder(), kConfigFile);
}

// A checkpoint as the base must outlast the run that wrote it.
void protect_base(const JobConfig& config, const std::string& folder) {
  namespace fs = std::filesystem;
  const fs::path own =
      fs::weakly_canonical(fs::absolute(fs::path(config.job.dump_folder) / config.checkpoint.folder));
  if (*fs::canonical(folder).lexically_relative(own).begin() != "..") {
    refuse(
        "this run's checkpoints would refer to {}, which a new run in {} moves aside; choose another "
        "job.dump_folder",
        folder, config.job.dump_folder);
  }
  if (!is_checkpoint(folder)) return;
  try {
    CheckpointFolder(folder, disk()).keep(folder, "The base model of a fine-tuning run.");
  } catch (const Error& cause) {
    log_warning("Keep {}, which this run's checkpoints need: {}", folder, cause.what());
  }
}

BaseModel record_base(const JobPlan& plan, const std::string& folder, ProcessGroup& world) {
  std::vector<Parameter> frozen = plan.model().parameters;
  std::erase_if(frozen, [](const Parameter& each) { return !each.frozen; });
  std::vector<std::pair<std::string, std::string>> own;
  agree_patiently(world, [&] {
    if (folder.empty()) {
      refuse(
          "the job freezes weights, but starts from random ones; name the model in "
          "checkpoint.initial_load_path, or set "
          "checkpoint.enable_checkpoint = false to only time it");
    }
    if (world.rank() == 0) protect_base(plan.config(), folder);
    const WeightSource source = saved_weights(folder, plan.model().args, plan.config().checkpoint.base_path);
    for (const auto& [name, digest] : digest_weights(source, frozen, world.rank(), world.size()))
      own.emplace_back(name, digest);
  });
  BaseModel base{plan.config().checkpoint.initial_load_path, std::filesystem::canonical(folder)};
  for (const auto& digests : gather_values(world, own)) base.digests.insert(digests.begin(), digests.end());
  return base;
}

}  // namespace

std::optional<BaseModel> settle_base(const Start& start, const JobPlan& plan, const std::string& initial,
                                     ProcessGroup& world) {
  const JobConfig& config = plan.config();
  std::optional<BaseModel> base;
  agree_patiently(world, [&] {
    if (!start.checkpoint) return;
    if (start.saved_config) refuse_other_tuning(*start.checkpoint, plan);
    verify_base(*start.checkpoint, config.checkpoint.base_path, world.rank(), world.size());
    if (start.saved_config) base = start.checkpoint->index().base;
    if (base)
      base->path = std::filesystem::canonical(locate_base(*start.checkpoint, config.checkpoint.base_path));
  });
  if (start.saved_config || !config.freezes_weights() || !config.checkpoint.saves()) return base;
  return record_base(plan, initial, world);
}

}  // namespace titan
