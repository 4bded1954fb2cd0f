#include "torchtitan_cpp/train/resume.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <sstream>

#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/data/data_changes.h"
#include "torchtitan_cpp/train/agreement.h"

namespace titan {
namespace {

namespace fs = std::filesystem;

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

// As rank 0 sees them: another host's view of a network file system may lag.
std::vector<int64_t> list_steps(const CheckpointFolder& folder, ProcessGroup& world) {
  std::string listing;
  agree_patiently(world, [&] {
    if (world.rank() != 0) return;
    folder.warn_of_strangers();
    listing = fmt::format("{}", fmt::join(folder.steps(), " "));
  });
  std::istringstream numbers(world.all_gather(listing).front());
  std::vector<int64_t> steps;
  for (int64_t step = 0; numbers >> step;) steps.push_back(step);
  return steps;
}

[[noreturn]] void refuse_together(const std::string& message) { throw SharedFailure(message, true); }

std::unique_ptr<Checkpoint> open_step(const CheckpointFolder& folder, const std::vector<int64_t>& steps,
                                      int64_t step, ProcessGroup& world) {
  if (std::ranges::count(steps, step) == 0) {
    refuse_together(fmt::format("checkpoint.load_step is {}, but {} has {}", step, folder.path(),
                                steps.empty() ? "no checkpoint" : fmt::format("only the steps {}", steps)));
  }
  Opened opened = open_verified(folder.path_of(CheckpointFolder::name_of(step)), world);
  if (!opened.checkpoint) refuse_together(opened.damage + "; choose another checkpoint.load_step");
  return std::move(opened.checkpoint);
}

// Damaged checkpoints keep their names until a good one is found, so that the next attempt fails as well.
std::unique_ptr<Checkpoint> open_newest(const CheckpointFolder& folder, std::vector<int64_t> steps,
                                        bool may_write, ProcessGroup& world) {
  if (steps.empty()) return nullptr;
  std::vector<std::string> damaged;
  std::string damage;
  for (; !steps.empty(); steps.pop_back()) {
    const std::string name = CheckpointFolder::name_of(steps.back());
    Opened opened = open_verified(folder.path_of(name), world);
    if (opened.checkpoint) {
      agree_patiently(world, [&] {
        if (!may_write || world.rank() != 0) return;
        for (const std::string& bad : damaged) folder.set_aside(bad, "damaged");
      });
      return std::move(opened.checkpoint);
    }
    log_warning("passing over {}: {}", name, opened.damage);
    damaged.push_back(name);
    damage = opened.damage;
  }
  refuse_together(fmt::format("no good checkpoint is left: {}. Restore one, or move {} away to start again",
                              damage, folder.path()));
}

// Whether this is an automatic restart of the very job that saved the checkpoint. That job has already gone
// back to checkpoint.load_step and left out checkpoint.exclude_from_loading, and doing so again would undo
// its work.
bool restarts_job_of(const std::string& checkpoint, const JobConfig& config, ProcessGroup& world) {
  bool restarts = false;
  agree_patiently(world, [&] {
    const auto counts = [](const char* variable) {
      const char* count = std::getenv(variable);
      return count != nullptr && std::string_view(count) != "0";
    };
    if (world.rank() != 0 || !(counts("TITAN_RESTART_COUNT") || counts("SLURM_RESTART_COUNT"))) return;
    const fs::path saved = fs::path(checkpoint) / kConfigFile;
    restarts = fs::exists(saved) && read_file(saved) == to_toml(config);
  });
  return largest_over_ranks(world, restarts ? 1 : 0) > 0;
}

std::unique_ptr<Checkpoint> open_own(const CheckpointFolder& folder, const JobConfig& config,
                                     ProcessGroup& world) {
  const std::vector<int64_t> steps = list_steps(folder, world);
  const int64_t wanted = config.checkpoint.load_step;
  if (wanted >= 0) {
    if (steps.empty() ||
        !restarts_job_of(folder.path_of(CheckpointFolder::name_of(steps.back())), config, world)) {
      return open_step(folder, steps, wanted, world);
    }
    log_info("This job has saved since it went back to step {}, so checkpoint.load_step has no effect",
             wanted);
  }
  return open_newest(folder, steps, !config.checkpoint.load_only, world);
}

std::unique_ptr<Checkpoint> open_initial(const std::string& path, ProcessGroup& world) {
  bool is_ours = false;
  agree(world, [&] { is_ours = !path.empty() && is_checkpoint(path); });
  if (largest_over_ranks(world, is_ours ? 1 : 0) == 0) return nullptr;
  Opened opened = open_verified(path, world);
  if (!opened.checkpoint) refuse_together("checkpoint.initial_load_path: " + opened.damage);
  return std::move(opened.checkpoint);
}

void check_model(const Checkpoint& checkpoint, const LlamaArgs& wanted, bool is_resume, bool weights_only) {
  const LlamaArgs& saved = checkpoint.index().model;
  const std::vector<std::string> differences = model_differences(saved, wanted);
  if (differences.empty()) return;
  const std::string finding =
      fmt::format("{} holds another model: its {}", checkpoint.folder(), fmt::join(differences, "; its "));
  if (!weights_only || !have_same_weights(saved, wanted)) {
    refuse("{}. Give the job that model, whose shape is in the checkpoint's {}, or {}", finding, kIndexFile,
           is_resume ? "start a new run in another job.dump_folder"
                     : "name another checkpoint.initial_load_path");
  }
  log_warning("{}", finding);
}

// Reports what has changed, and returns the position that continues the checkpoint's.
DataPosition review_data(const Checkpoint& checkpoint, const JobPlan& plan) {
  const DataSource& before = checkpoint.index().data;
  const std::vector<Dataset> corpora = find_training_data(plan.config());
  const DataSource now = describe_data(corpora, plan);
  if (now.global_batch != before.global_batch) {
    log_warning("the global batch size has changed from {} to {}", before.global_batch, now.global_batch);
  }
  if (now.seq_len != before.seq_len) {
    log_warning("training.seq_len has changed from {} to {}{}", before.seq_len, now.seq_len,
                now.shuffle_seed ? ", so part of the current shuffle window is repeated or left out" : "");
  }
  if (!checkpoint.has_tokenizer(plan.config().model.tokenizer_path)) {
    log_warning("the tokenizer has changed: model.tokenizer_path is not the one that trained these weights");
  }
  return carry_over(checkpoint.index().progress.data, before, corpora, now.shuffle_seed);
}

void take_training_state(Start& start, const JobPlan& plan, const std::vector<std::string>& excluded) {
  const CheckpointIndex& index = start.checkpoint->index();
  if (index.weights_only) {
    refuse(
        "{} holds only weights; load it as checkpoint.initial_load_path, with "
        "checkpoint.initial_load_model_only",
        start.checkpoint->folder());
  }
  const auto takes = [&](const char* part) { return std::ranges::count(excluded, part) == 0; };
  if (!excluded.empty()) log_warning("not loaded, so starting afresh: {}", fmt::join(excluded, ", "));

  const std::vector<std::string> sites = float8_sites(plan);
  const bool has_history = !sites.empty() && sites == index.float8_sites;
  if (!sites.empty() && !has_history && index.progress.step > 0) {
    log_warning("the float8 options have changed, so delayed scaling starts a new history");
  }
  start.parts = {.optimizer = takes("optimizer"), .float8_history = has_history && takes("float8")};
  start.progress = index.progress;
  if (!start.parts.optimizer) start.progress.optimizer_start = index.progress.step;
  if (!takes("lr_scheduler")) start.progress.schedule_start = index.progress.step;
  start.progress.data = takes("dataloader") ? review_data(*start.checkpoint, plan) : DataPosition();
}

// The option is the run's total, so that a restart with the same options skips no more.
void skip_samples(Progress& progress, int64_t total) {
  if (total == 0) return;
  const int64_t count = std::max<int64_t>(0, total - progress.skipped_samples);
  log_info("Skipping {} samples; the run had skipped {} before", format_count(count),
           format_count(progress.skipped_samples));
  progress.data.samples_to_skip += count;
  progress.skipped_samples += count;
}

}  // namespace

DataSource describe_data(const std::vector<Dataset>& corpora, const JobPlan& plan) {
  const JobConfig& config = plan.config();
  return {.corpora = sources_of(corpora),
          .seq_len = config.training.seq_len,
          .global_batch = plan.global_batch(),
          .shuffle_seed = config.training.shuffle ? std::optional(config.debug.seed) : std::nullopt};
}

Start find_start(const JobPlan& plan, const CheckpointFolder* folder, ProcessGroup& world) {
  const JobConfig::Checkpoint& options = plan.config().checkpoint;
  Start start;
  if (folder != nullptr) start.checkpoint = open_own(*folder, plan.config(), world);
  start.is_resume = start.checkpoint != nullptr;
  if (!start.is_resume) start.checkpoint = open_initial(options.initial_load_path, world);
  std::vector<std::string> excluded = options.exclude_from_loading;
  if (start.is_resume && !excluded.empty() &&
      restarts_job_of(start.checkpoint->folder(), plan.config(), world)) {
    log_info("This job saved the checkpoint itself, so checkpoint.exclude_from_loading has no effect");
    excluded.clear();
  }
  const bool weights_only = !start.is_resume && options.initial_load_model_only;
  agree_patiently(world, [&] {
    if (start.checkpoint) {
      check_model(*start.checkpoint, plan.model().args, start.is_resume, weights_only);
      if (!weights_only) take_training_state(start, plan, excluded);
    } else if (!weights_only && !options.initial_load_path.empty()) {
      refuse("checkpoint.initial_load_model_only is false, but {} is not a checkpoint with optimizer state",
             options.initial_load_path);
    }
    if (start.is_resume && !options.initial_load_path.empty()) {
      log_info("The run has a checkpoint of its own, so checkpoint.initial_load_path has no effect");
    }
    if (folder != nullptr) skip_samples(start.progress, options.skip_samples);
  });
  return start;
}

}  // namespace titan
