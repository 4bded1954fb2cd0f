#include "torchtitan_cpp/train/resume.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/config/changes.h"
#include "torchtitan_cpp/data/data_changes.h"

namespace titan {
namespace {

void note_change(Resumption& resumption, const std::string& setting, const std::string& from,
                 const std::string& to, bool alters_curve) {
  Progress& progress = resumption.progress;
  if (progress.step == 0) return;
  log_warning("{} has changed from {} to {}, after step {}", setting, from, to, progress.step);
  progress.changes.push_back({progress.step, setting, from, to});
  resumption.alters_curve = resumption.alters_curve || alters_curve;
}

void refuse_to_relabel(const Start& start, const JobConfig& saved, const JobModel& model) {
  for (const OptionChange& change : changed_options(saved, start.config)) {
    const bool is_other_model = change.option == "model.tokenizer_path" && model.has_new_tokenizer;
    const bool is_other_data = change.option.starts_with("training.dataset");
    if ((change.effect != OptionChange::Effect::kCurve && !is_other_model && !is_other_data) ||
        change.option == "training.steps" || change.option == "training.epochs")
      continue;
    refuse(
        "the run in {} is finished, and had {} = {}, not {}. Give another experiment its own "
        "job.dump_folder, or raise training.steps or training.epochs to go on with this one",
        start.config.job.dump_folder, change.option, change.from, change.to);
  }
}

// The files that version 1 counted are still where they were, or else among the job's.
DataPosition saved_position(const Checkpoint& checkpoint, const JobConfig& saved, const JobConfig& config) {
  const CheckpointIndex& index = checkpoint.index();
  DataPosition position = index.progress.data;
  if (index.numbered_positions.empty()) return position;
  std::vector<Dataset> listings;
  for (JobConfig each : {saved, config}) {
    each.training.dataset_split = "all";
    each.validation = {};
    try {
      std::ranges::move(find_training_data(each), std::back_inserter(listings));
    } catch (const Refusal&) {
      continue;
    }
  }
  const std::unique_ptr<Tokenizer> tokenizer =
      load_tokenizer(index.tokenizer.empty() ? "" : checkpoint.folder() + "/" + index.tokenizer);
  const TokenOptions options{saved.training.text_field, config.training.token_cache_dir,
                             index.model.vocab_size};
  for (const NumberedPosition& numbered : index.numbered_positions) {
    const std::optional<CorpusPosition> upgraded =
        upgrade_position(numbered, index.data, listings, options, *tokenizer);
    if (!upgraded && !config.checkpoint.allows("data")) {
      refuse_data_change(
          fmt::format("{} has changed, and a checkpoint of format 1 does not list its files", numbered.name),
          "it starts from its beginning");
    }
    position.corpora.push_back(
        upgraded.value_or(CorpusPosition{.name = numbered.name, .weight = numbered.weight}));
  }
  return position;
}

void continue_data(const Start& start, const JobConfig& saved, const JobModel& model,
                   const std::vector<Dataset>& corpora, Resumption& resumption) {
  const JobConfig& config = start.config;
  TokenSupply supply(model.token_options(config), *model.tokenizer, 1);
  CarriedOver carried =
      carry_over(saved_position(*start.checkpoint, saved, config), corpora, config.training.seq_len + 1,
                 config.checkpoint.allows("data") || model.has_new_tokenizer, supply);
  resumption.progress.data = std::move(carried.position);
  for (const DataChange& change : carried.changes)
    note_change(resumption, "the data in " + change.corpus, change.from, change.to, true);
}

void refuse_another_optimizer(const Checkpoint& checkpoint, const JobConfig& saved, const JobPlan& plan) {
  for (const Parameter& parameter : plan.model().parameters) {
    if (parameter.frozen || !checkpoint.index().tensors.contains(parameter.name)) continue;
    for (const std::string& slot : plan.optimizer().slots_of(parameter)) {
      if (checkpoint.index().tensors.contains(slot)) continue;
      refuse(
          R"({0} was trained with {1}, whose state {2} cannot use. Set optimizer.name = "{1}", or start {2} )"
          R"(afresh with checkpoint.exclude_from_loading = ["optimizer"])",
          checkpoint.folder(), saved.optimizer.name, plan.config().optimizer.name);
    }
  }
}

void take_training_state(const Start& start, const JobConfig& saved, const JobPlan& plan,
                         Resumption& resumption) {
  const CheckpointIndex& index = start.checkpoint->index();
  const auto takes = [&](const char* part) { return std::ranges::count(start.excluded, part) == 0; };
  const std::vector<std::string> sites = float8_sites(plan);
  const bool has_history = !sites.empty() && sites == index.float8_sites;
  if (!sites.empty() && !has_history && index.progress.step > 0) {
    log_warning("the float8 options have changed, so delayed scaling starts a new history");
  }
  // Before the first step the state of any optimizer is zeros.
  const bool takes_optimizer = takes("optimizer") && index.progress.step > 0;
  if (takes_optimizer) refuse_another_optimizer(*start.checkpoint, saved, plan);
  resumption.parts = {.optimizer = takes_optimizer, .float8_history = has_history && takes("float8")};
  if (!takes("optimizer")) resumption.progress.optimizer_start = index.progress.step;
  if (!takes("lr_scheduler")) resumption.progress.schedule_start = index.progress.step;
  if (!takes("dataloader")) resumption.progress.data = {};
  for (const std::string& part : start.excluded)
    note_change(resumption, "the state of the " + part, "the saved one", "a fresh one", true);

  for (const OptionChange& change : changed_options(saved, start.config))
    note_change(resumption, change.option, change.from, change.to,
                change.effect != OptionChange::Effect::kNone);
  if (plan.global_batch() != index.data.global_batch)
    note_change(resumption, "the global batch size", std::to_string(index.data.global_batch),
                std::to_string(plan.global_batch()), true);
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

ModelOrigin origin_of(const Start& start, const JobConfig& config) {
  if (!start.checkpoint) return origin_of_new_run(config);
  ModelOrigin origin{describe_checkpoint(*start.checkpoint), start.saved_config};
  // Random weights go with any tokenizer.
  if (start.checkpoint->index().progress.step == 0 &&
      start.checkpoint->config().checkpoint.initial_load_path.empty() &&
      !config.model.tokenizer_path.empty()) {
    origin.weights->tokenizer_path.reset();
  }
  // A branch takes its model from the checkpoint, as any job with starting weights does.
  if (origin.run && !start.is_resume)
    origin.run->checkpoint.initial_load_path = config.checkpoint.initial_load_path;
  return origin;
}

Resumption plan_resumption(const Start& start, const JobPlan& plan, const JobModel& model,
                           const std::vector<Dataset>& corpora) {
  Resumption resumption;
  if (const std::optional<JobConfig>& saved = start.saved_config) {
    resumption.progress = start.checkpoint->index().progress;
    if (!start.is_resume) resumption.progress.wandb_run.clear();
    if (start.is_finished()) {
      refuse_to_relabel(start, *saved, model);
      return resumption;
    }
    take_training_state(start, *saved, plan, resumption);
    if (model.has_new_tokenizer)
      note_change(resumption, "the tokenizer", "the saved one", start.config.model.tokenizer_path, true);
    if (std::ranges::count(start.excluded, "dataloader") == 0)
      continue_data(start, *saved, model, corpora, resumption);
  }
  if (start.config.checkpoint.enable_checkpoint != false)
    skip_samples(resumption.progress, start.config.checkpoint.skip_samples);
  return resumption;
}

void protect_checkpoints(const Start& start, const Resumption& resumption, const CheckpointFolder& folder) {
  for (const std::string& name : start.damaged) folder.set_aside(name, "damaged");
  if (!start.saved_config) return;
  const JobConfig::Checkpoint& before = start.saved_config->checkpoint;
  const int64_t latest = start.config.checkpoint.keep_latest_k;
  const bool prunes_more = latest > 0 && (before.keep_latest_k == 0 || before.keep_latest_k > latest);
  for (const int64_t step : folder.steps()) {
    if (step > resumption.progress.step) break;
    const std::string path = folder.path_of(CheckpointFolder::name_of(step));
    const auto is_milestone = [&](int64_t every) { return every > 0 && step % every == 0; };
    if (is_milestone(before.keep_every) || is_milestone(start.config.checkpoint.keep_every)) {
      folder.keep(path, "A milestone of checkpoint.keep_every.");
    } else if (resumption.alters_curve && (step == resumption.progress.step || prunes_more)) {
      folder.keep(path, fmt::format("The run's settings changed after step {}.", resumption.progress.step));
    }
  }
}

Sampling sampling_of(const JobPlan& plan) {
  const JobConfig& config = plan.config();
  return {.seq_len = config.training.seq_len,
          .global_batch = plan.global_batch(),
          .shuffle_seed = config.training.shuffle ? std::optional(config.debug.seed) : std::nullopt};
}

}  // namespace titan
