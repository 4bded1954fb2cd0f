#include "torchtitan_cpp/train/find_start.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <sstream>

#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/config/changes.h"
#include "torchtitan_cpp/train/agreement.h"

namespace titan {
namespace {

struct Opened {
  std::unique_ptr<Checkpoint> checkpoint;
  std::string damage;  // the same on every rank
};

Opened open_verified(const std::string& path, ProcessGroup& world) {
  Opened opened;
  agree_patiently(world, [&] {
    try {
      opened.checkpoint = std::make_unique<Checkpoint>(path);
      opened.checkpoint->verify(world.rank(), world.size());
    } catch (const Damage& damage) {
      opened.damage = damage.what();
    }
  });
  for (const std::string& damage : world.all_gather(opened.damage)) {
    if (!damage.empty()) return {nullptr, damage};
  }
  return opened;
}

[[noreturn]] void refuse_together(const std::string& message) { throw SharedFailure(message, true); }

bool asks_to_resume(const JobConfig::Checkpoint& options) {
  return options.enable_checkpoint == true || options.create_seed_checkpoint || options.load_step >= 0 ||
         options.load_only || !options.exclude_from_loading.empty();
}

bool is_automatic_restart() {
  return std::ranges::any_of(std::array{"TITAN_RESTART_COUNT", "SLURM_RESTART_COUNT"},
                             [](const char* variable) {
                               const char* count = std::getenv(variable);
                               return count != nullptr && std::string_view(count) != "0";
                             });
}

// The newest whose index and config can be read.
std::optional<Checkpoint> newest_readable(const CheckpointFolder& folder, const std::vector<int64_t>& steps) {
  for (size_t i = steps.size(); i-- > 0;) {
    try {
      Checkpoint checkpoint(folder.path_of(CheckpointFolder::name_of(steps[i])));
      checkpoint.config();
      return checkpoint;
    } catch (const Damage&) {
      continue;
    }
  }
  return std::nullopt;
}

// The changes that make the job another experiment than the one saved.
std::vector<OptionChange> material_changes(const JobConfig& saved, JobConfig config) {
  keep_saved_defaults(config, saved);
  std::vector<OptionChange> changes = changed_options(saved, config);
  std::erase_if(changes,
                [](const OptionChange& change) { return change.effect == OptionChange::Effect::kNone; });
  return changes;
}

// Empty if the job is that run, and the run is unfinished.
std::string why_another_run(const Checkpoint& newest, const JobConfig& config, int ranks) {
  const JobConfig saved = newest.config();
  if (const std::vector<OptionChange> changes = material_changes(saved, config); !changes.empty())
    return fmt::format("has {} = {}, not {}", changes[0].option, changes[0].from, changes[0].to);
  const JobConfig::Parallelism& mesh = config.parallelism;
  const int64_t replicas =
      ranks / mesh.tensor_parallel_degree / mesh.context_parallel_degree / mesh.pipeline_parallel_degree;
  const int64_t batch = config.training.global_batch_size > 0 ? config.training.global_batch_size
                                                              : config.training.batch_size * replicas;
  const int64_t step = newest.index().progress.step;
  if (step > 0 && batch != newest.index().data.global_batch)
    return fmt::format("has a global batch of {}, not {}", newest.index().data.global_batch, batch);
  JobConfig kept = config;
  keep_saved_defaults(kept, saved);
  return step >= std::min(saved.training.steps, kept.training.steps) && !is_automatic_restart()
             ? "is finished"
             : "";
}

// checkpoint.load_step and checkpoint.exclude_from_loading stay in a command that is run again, and doing
// what they say a second time would undo the work since. `is_repeated` is whether `saved` has the option's
// value too.
bool applies_now(std::string_view option, bool is_repeated, const JobConfig& saved, const JobConfig& config) {
  if (!is_repeated || config.checkpoint.load_only) return true;
  std::vector<OptionChange> changes = material_changes(saved, config);
  std::erase_if(changes, [](const OptionChange& change) {
    return change.option == "training.steps" || change.option.starts_with("checkpoint.initial");
  });
  if (config.checkpoint.allows(option) && (!changes.empty() || !saved.checkpoint.allows(option))) return true;
  if (!changes.empty()) {
    refuse(
        "the run has already done what checkpoint.{0} says, but {1} is now another. Leave out checkpoint.{0} "
        "to go on from the newest checkpoint, or add {0} to checkpoint.allow_changes to do it again",
        option, changes[0].option);
  }
  log_info("The run has already done what checkpoint.{} says, so it has no effect now", option);
  return false;
}

// The steps to try, newest last. On rank 0: another host's view of a network file system may lag.
std::vector<int64_t> steps_to_try(const CheckpointFolder& folder, const JobConfig& config, int ranks) {
  const JobConfig::Checkpoint& options = config.checkpoint;
  if (options.enable_checkpoint == false && !options.create_seed_checkpoint) return {};
  std::vector<int64_t> steps = folder.steps();
  const std::optional<Checkpoint> newest = newest_readable(folder, steps);
  if (!asks_to_resume(options)) {
    const std::string why = newest ? why_another_run(*newest, config, ranks) : "";
    if (why.empty()) return steps;
    log_warning(
        "Starting a new run, since the one in {} {}. To go on with a run, set checkpoint.enable_checkpoint",
        config.job.dump_folder, why);
    return {};
  }
  for (const int64_t foreign : folder.foreign_steps()) {
    const std::string path = folder.path_of(CheckpointFolder::name_of(foreign));
    if ((steps.empty() || foreign > steps.back()) && !std::filesystem::is_empty(path)) {
      refuse(
          "{} is not a checkpoint of this program, so the run there cannot be resumed. Convert it to a "
          "Hugging Face folder for checkpoint.initial_load_path, and choose another job.dump_folder",
          path);
    }
  }
  if (options.load_step < 0) return steps;
  if (newest) {
    const JobConfig saved = newest->config();
    if (!applies_now("load_step", saved.checkpoint.load_step == options.load_step, saved, config))
      return steps;
  }
  if (std::ranges::count(steps, options.load_step) > 0) return {options.load_step};
  refuse("checkpoint.load_step is {}, but {} has {}", options.load_step, folder.path(),
         steps.empty() ? "no checkpoint" : fmt::format("only the steps {}", steps));
}

void open_own(const CheckpointFolder& folder, ProcessGroup& world, Start& start) {
  std::istringstream newest_first(ask_first_rank(world, [&] {
    const std::vector<int64_t> steps = steps_to_try(folder, start.config, world.size());
    return fmt::format("{}", fmt::join(steps.rbegin(), steps.rend(), " "));
  }));
  std::string damage;
  for (int64_t step = 0; newest_first >> step;) {
    const std::string name = CheckpointFolder::name_of(step);
    Opened opened = open_verified(folder.path_of(name), world);
    if (opened.checkpoint) {
      start.checkpoint = std::move(opened.checkpoint);
      return;
    }
    damage = opened.damage;
    if (step == start.config.checkpoint.load_step)
      refuse_together(damage + "; choose another checkpoint.load_step");
    log_warning("passing over {}: {}", name, damage);
    start.damaged.push_back(name);
  }
  if (damage.empty()) return;
  refuse_together(fmt::format("no good checkpoint is left: {}. Restore one, or move {} away to start again",
                              damage, folder.path()));
}

std::unique_ptr<Checkpoint> open_initial(const std::string& path, ProcessGroup& world) {
  bool is_ours = false;
  agree(world, [&] { is_ours = !path.empty() && is_checkpoint(path); });
  if (largest_over_ranks(world, is_ours ? 1 : 0) == 0) return nullptr;
  Opened opened = open_verified(path, world);
  if (!opened.checkpoint) refuse_together("checkpoint.initial_load_path: " + opened.damage);
  return std::move(opened.checkpoint);
}

void continue_run(Start& start) {
  JobConfig::Checkpoint& options = start.config.checkpoint;
  const std::string& folder = start.checkpoint->folder();
  if (start.checkpoint->index().weights_only)
    refuse(
        "{} holds only weights; load it as checkpoint.initial_load_path, with "
        "checkpoint.initial_load_model_only",
        folder);
  const JobConfig& saved = start.saved_config.emplace(start.checkpoint->config());
  keep_saved_defaults(start.config, saved);
  start.excluded = options.exclude_from_loading;
  if (!start.is_resume) return;

  if (options.create_seed_checkpoint)
    refuse("checkpoint.create_seed_checkpoint: {} exists; choose another job.dump_folder", folder);
  const bool is_renamed =
      !options.initial_load_path.empty() && options.initial_load_path != saved.checkpoint.initial_load_path;
  if (start.checkpoint->index().base && is_renamed && saved.checkpoint.initial_load_model_only) {
    if (options.base_path.empty())
      options.base_path = options.initial_load_path;  // which must then be the same model
  } else if (!options.initial_load_path.empty() && !start.checkpoint->index().base) {
    log_info(
        "The run has a checkpoint of its own, so checkpoint.initial_load_path has no effect: it is \"{}\", "
        "and the run began with \"{}\"",
        options.initial_load_path, saved.checkpoint.initial_load_path);
  }
  options.initial_load_path = saved.checkpoint.initial_load_path;
  options.initial_load_model_only = saved.checkpoint.initial_load_model_only;
  if (saved.debug.seed != start.config.debug.seed && start.checkpoint->index().progress.step > 0 &&
      !options.allows("seed")) {
    refuse(
        "the run in {} has debug.seed = {}, not {}. Give another experiment its own job.dump_folder, or add "
        "seed to checkpoint.allow_changes",
        start.config.job.dump_folder, saved.debug.seed, start.config.debug.seed);
  }
  const bool is_repeated = saved.checkpoint.exclude_from_loading == start.excluded;
  if (!start.excluded.empty() && !applies_now("exclude_from_loading", is_repeated, saved, start.config))
    start.excluded.clear();
}

}  // namespace

Start find_start(const JobConfig& config, const CheckpointFolder& folder, ProcessGroup& world) {
  const JobConfig::Checkpoint& options = config.checkpoint;
  Start start{config};
  open_own(folder, world, start);
  start.is_resume = start.checkpoint != nullptr;
  if (!start.is_resume) start.checkpoint = open_initial(options.initial_load_path, world);
  agree_patiently(world, [&] {
    if (!start.is_resume && (options.initial_load_model_only || options.initial_load_path.empty())) return;
    if (!start.checkpoint) {
      refuse("checkpoint.initial_load_model_only is false, but {} is not a checkpoint with optimizer state",
             options.initial_load_path);
    }
    continue_run(start);
  });
  return start;
}

}  // namespace titan
