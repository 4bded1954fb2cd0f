#include "torchtitan_cpp/config/changes.h"

#include <algorithm>
#include <initializer_list>

#include "torchtitan_cpp/config/option.h"

namespace titan {
namespace {

using Effect = OptionChange::Effect;

bool starts_with_any(std::string_view name, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return name.starts_with(prefix); });
}

// An option alters the curve unless it is listed here, so a new one errs on the safe side.
Effect effect_of(const options::Option& option, const JobConfig& now) {
  const std::string_view name = option.name;
  if (option.status != options::kWorks) return Effect::kNone;
  if (name == "training.steps") return now.lr_scheduler.total_steps ? Effect::kNone : Effect::kCurve;
  if (starts_with_any(name, {"debug.seed", "checkpoint.skip_samples"})) return Effect::kCurve;
  if (starts_with_any(name, {"model.", "training.dataset", "checkpoint.initial_load"}))
    return Effect::kIndirect;
  const bool is_harmless = starts_with_any(name, {"job.",
                                                  "parallelism.",
                                                  "activation_checkpoint.",
                                                  "compile.",
                                                  "checkpoint.",
                                                  "validation.",
                                                  "metrics.",
                                                  "profiling.",
                                                  "comm.",
                                                  "memory_estimation.",
                                                  "debug.",
                                                  "optimizer.early_step_in_backward",
                                                  "training.enable_cpu_offload",
                                                  "training.compile",
                                                  "training.batch_size",
                                                  "training.global_batch_size",
                                                  "training.token_cache_dir",
                                                  "training.loss_chunk_tokens",
                                                  "training.max_documents",
                                                  "float8.enable_fsdp",
                                                  "float8.precompute",
                                                  "float8.emulate"});
  return is_harmless ? Effect::kNone : Effect::kCurve;
}

}  // namespace

std::vector<OptionChange> changed_options(const JobConfig& saved, const JobConfig& now) {
  JobConfig before = saved;
  JobConfig after = now;
  const std::vector<options::Option> old_table = options::options_of(before);
  std::vector<OptionChange> changes;
  for (const options::Option& option : options::options_of(after)) {
    const options::Value old_value = find_option(old_table, option.name).get();
    const bool is_unused = option.name == "validation.seq_len" && !now.validation.enable;
    if (old_value == option.get() || option.name == "job.config_file" || is_unused) continue;
    changes.push_back({std::string(option.name), options::format_value(old_value),
                       options::format_value(option.get()), effect_of(option, now)});
  }
  return changes;
}

void keep_saved_defaults(JobConfig& config, const JobConfig& saved) {
  JobConfig before = saved;
  const std::vector<options::Option> old_table = options::options_of(before);
  const std::vector<options::Option> table = options::options_of(config);
  const auto keep = [&](std::string_view name) {
    if (config.given.contains(name)) return;
    const options::Option& option = find_option(table, name);
    const options::Value value = find_option(old_table, name).get();
    if (value != option.get()) config.set_by_dialect.erase(std::string(name));
    option.set(value);
  };
  for (const std::string& name : std::set(config.set_by_dialect)) keep(name);
  for (const char* name : {"lr_scheduler.warmup_formula", "model.rope_scaling", "training.special_tokens",
                           "compile.fold_adds", "parallelism.fsdp_reduce_embedding_once"}) {
    keep(name);
  }
  for (const std::string& name : saved.derived) {
    const bool asks_for_steps = name == "training.epochs" && config.given.contains("training.steps");
    if (config.given.contains(name) || asks_for_steps) continue;
    keep(name);
    config.derived.insert(name);
  }
  if (config.training.epochs && saved.training.epochs) config.training.steps = saved.training.steps;
  if (!config.given.contains("validation.seq_len")) config.validation.seq_len = config.training.seq_len;
  const JobConfig::Training& training = config.training;
  const bool has_same_data = training.dataset_path == saved.training.dataset_path &&
                             training.dataset_mixture == saved.training.dataset_mixture;
  if (has_same_data) keep("training.dataset_split");
  if (saved.validation.enable && saved.validation.seq_len != saved.training.seq_len)
    keep("validation.seq_len");
  if (config.checkpoint.enable_checkpoint.has_value()) return;
  // Or a run that kept every checkpoint would lose all but two.
  keep("checkpoint.keep_latest_k");
  if (config.given.contains("checkpoint.interval") || config.given.contains("checkpoint.interval_type"))
    return;
  for (const char* name : {"checkpoint.interval", "checkpoint.interval_type"}) keep(name);
}

}  // namespace titan
