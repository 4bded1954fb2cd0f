#include "torchtitan_cpp/train/fine_tuning.h"

#include <algorithm>
#include <cmath>

#include "torchtitan_cpp/checkpoint/peft.h"
#include "torchtitan_cpp/models/module_names.h"
#include "torchtitan_cpp/train/job_graphs.h"

namespace titan {
namespace {

constexpr double kFullRate = 2e-5;
constexpr double kLoraRate = 2e-4;
constexpr double kWarmupShare = 0.03;

template <typename T>
void derive(JobConfig& config, const char* option, T& member, const std::type_identity_t<T>& value) {
  if (!config.given.contains(option) && config.derived.emplace(option).second) member = value;
}

// A run that began without these defaults goes on without them.
bool takes_defaults(const JobConfig& config, const std::optional<JobConfig>& saved) {
  return is_fine_tuning(config) && (!saved || !saved->derived.empty());
}

void take_adapter(JobConfig& config, const ModelArgs& args) {
  JobConfig::Lora& options = config.lora;
  const Lora found = read_peft_lora(options.adapter_path, args);
  derive(config, "lora.rank", options.rank, found.rank);
  derive(config, "lora.alpha", options.alpha, found.alpha);
  derive(config, "lora.target_modules", options.target_modules, found.targets);
  const Lora asked = lora_of(options).value_or(Lora());
  const std::vector<Parameter> parameters = build_model(args, {}).parameters;
  const auto weight_of = [](const auto& entry) { return entry.first; };
  if (asked.rank == found.rank && asked.alpha == found.alpha &&
      std::ranges::equal(adapters_for(parameters, asked), adapters_for(parameters, found), {}, weight_of,
                         weight_of))
    return;
  refuse(
      "{} has rank {}, alpha {} and targets of its own; leave out lora.rank, lora.alpha and "
      "lora.target_modules",
      options.adapter_path, found.rank, found.alpha);
}

void refuse_unknown_names(const JobConfig& config, const ModelArgs& args) {
  const std::vector<Parameter> parameters = build_model(args, {}).parameters;
  refuse_unknown_modules("training.frozen_modules", config.training.frozen_modules, parameters, "module");
  refuse_unknown_modules(
      "lora.target_modules", lora_of(config.lora).value_or(Lora()).targets, adaptable_weights(parameters),
      args.n_experts > 0 ? "linear layer of the blocks, outside the experts and their routers,"
                         : "linear layer of the blocks");
  if (build_tuned_model(args, config).trainable_count() == 0)
    refuse("training.frozen_modules leaves nothing to train");
}

}  // namespace

JobData find_job_data(JobConfig& config) {
  JobData data{find_training_data(config)};
  if (config.validation.enable) data.held_out = find_validation_data(config);
  config.workload.trains_on_examples = std::ranges::any_of(data.corpora, &Dataset::has_examples);
  config.workload.validates_on_examples =
      std::ranges::any_of(data.held_out, &Dataset::has_examples, &ValidationSet::data);
  return data;
}

bool is_fine_tuning(const JobConfig& config) {
  return !config.checkpoint.initial_load_path.empty() &&
         (config.workload.trains_on_examples || config.training.epochs || config.freezes_weights() ||
          !config.workload.trains);
}

void settle_options(JobConfig& config, const ModelArgs& args, const std::optional<JobConfig>& saved) {
  if (const std::string& adapter = config.lora.adapter_path; !adapter.empty()) {
    if (!saved) take_adapter(config, args);
    if (saved && adapter != saved->lora.adapter_path)
      refuse(
          "the run has adapters of its own, and did not begin with {}; leave out lora.adapter_path, or "
          "choose another job.dump_folder",
          adapter);
  }
  if (config.freezes_weights()) refuse_unknown_names(config, args);
  if (!takes_defaults(config, saved)) return;
  JobConfig::Training& training = config.training;
  derive(config, "optimizer.lr", config.optimizer.lr, config.lora.rank > 0 ? kLoraRate : kFullRate);
  derive(config, "training.seq_len", training.seq_len,
         args.max_positions > 0 ? std::min(training.seq_len, args.max_positions) : training.seq_len);
  if (!config.given.contains("validation.seq_len") && !saved) config.validation.seq_len = training.seq_len;
  if (!config.given.contains("training.steps") && config.workload.trains)
    derive(config, "training.epochs", training.epochs, 1);
}

JobConfig with_settled_options(JobConfig config, const ModelArgs& args) {
  try {
    find_job_data(config);
  } catch (const Refusal&) {
    config.workload = {};
  }
  settle_options(config, args);
  return config;
}

void settle_warmup(JobConfig& config, const std::optional<JobConfig>& saved) {
  const auto steps = static_cast<double>(config.training.steps);
  if (config.warmup_share) {
    derive(config, "training.warmup_steps", config.training.warmup_steps,
           static_cast<int64_t>(*config.warmup_share * steps));
  } else if (takes_defaults(config, saved)) {
    derive(config, "training.warmup_steps", config.training.warmup_steps,
           static_cast<int64_t>(std::ceil(kWarmupShare * steps)));
  }
}

}  // namespace titan
