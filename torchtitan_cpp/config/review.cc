// No option is silently ignored: it takes effect, or is reported as having none, or is refused.
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/config/dialect.h"
#include "torchtitan_cpp/config/job_config.h"
#include "torchtitan_cpp/config/spellings.h"

namespace titan {
namespace {

using options::List;
using options::Option;

options::Value default_of(std::string_view name) {
  return find_option(options::default_options(), name).get();
}

bool is_default(const Option& option) { return option.get() == default_of(option.name); }

// A switch that may be unset is on by default.
bool is_off(const Option& feature) {
  return feature.type() == options::Type::kBool ? feature.get() == options::Value(false)
                                                : is_default(feature);
}

std::string setting_of(const Option& option) {
  return fmt::format("{} = {}", option.name, options::format_value(option.get()));
}

bool was_given(const JobConfig& config, std::string_view key) {
  return std::ranges::count(config.file_keys, key) + std::ranges::count(config.flag_keys, key) > 0;
}

// Loading refuses them, unless job.ignore_unknown_keys is on.
void note_unknown_keys(const JobConfig& config, List& notes) {
  List unknown = config.file_keys;
  unknown.insert(unknown.end(), config.flag_keys.begin(), config.flag_keys.end());
  std::erase_if(unknown, [](const std::string& key) { return options::find_spelling(key) != nullptr; });
  if (!unknown.empty())
    notes.push_back("ignored, since they are not options: " + absl::StrJoin(unknown, ", "));
}

// Options whose fate depends on the value of another.
void review_combinations(const JobConfig& config, List& notes, List& refusals) {
  const auto& recompute = config.activation_checkpoint;
  if (recompute.mode != "memory_budget" &&
      recompute.memory_budget != JobConfig::ActivationCheckpoint().memory_budget) {
    notes.push_back(fmt::format(
        "no effect while activation_checkpoint.mode = \"{}\": activation_checkpoint.memory_budget",
        recompute.mode));
  }
  if (recompute.mode != "selective" &&
      recompute.selective_ac_option != JobConfig::ActivationCheckpoint().selective_ac_option) {
    notes.push_back(fmt::format(
        "no effect while activation_checkpoint.mode = \"{}\": activation_checkpoint.selective_ac_option",
        recompute.mode));
  }
  if (!recompute.is_fitted() && (recompute.mode != "selective" || recompute.selective_ac_option != "op") &&
      recompute.per_op_sac_force_recompute_mm_shapes_by_fqns !=
          JobConfig::ActivationCheckpoint().per_op_sac_force_recompute_mm_shapes_by_fqns) {
    notes.emplace_back(
        "no effect unless activation_checkpoint.mode = \"selective\" with \"op\": "
        "activation_checkpoint.per_op_sac_force_recompute_mm_shapes_by_fqns");
  }
  if (was_given(config, "optimizer.implementation") && !std::get<bool>(config.unused.at("optimizer.fused"))) {
    notes.emplace_back(
        "optimizer.implementation has no effect here. The optimizer is always one fused pass.");
  }
  if (config.optimizer.name != "Muon" && config.optimizer.momentum != JobConfig::Optimizer().momentum)
    notes.push_back(
        fmt::format("no effect while optimizer.name = \"{}\": optimizer.momentum", config.optimizer.name));
  if (config.optimizer.early_step_in_backward && std::isfinite(config.training.max_norm)) {
    refusals.push_back(
        fmt::format("optimizer.early_step_in_backward updates weights before the norm of the whole gradient "
                    "is known, so it "
                    "cannot clip that to {}; set training.max_norm = inf",
                    config.training.max_norm));
  }
  if (config.parallelism.context_parallel_load_balancer == "ptrr") {
    notes.emplace_back(
        "parallelism.context_parallel_load_balancer = \"ptrr\" is not supported; headtail is used, which "
        "gives the same loss");
  }
  if (config.float8.precompute_float8_dynamic_scale_for_fsdp == true && !config.float8.gathers_bytes()) {
    notes.emplace_back(
        "no effect while float8.enable_fsdp_float8_all_gather = false: "
        "float8.precompute_float8_dynamic_scale_for_fsdp");
  }
  const JobConfig::Lora& lora = config.lora;
  if (lora.rank == 0 && lora.adapter_path.empty() && (lora.alpha || !lora.target_modules.empty())) {
    refusals.emplace_back(
        "lora.alpha or lora.target_modules is set, but lora.rank is 0, so the whole model would train; set a "
        "rank, such as 16");
  }
  if ((lora.rank > 0 || !lora.adapter_path.empty()) && !config.training.frozen_modules.empty()) {
    refusals.emplace_back(
        "LoRA freezes the whole model, so training.frozen_modules cannot apply; choose the layers to adapt "
        "with lora.target_modules");
  }
  const auto& profiling = config.profiling;
  if (profiling.enable_profiling && profiling.profiler_active > profiling.profile_freq) {
    refusals.push_back(
        fmt::format("profiling.profiler_active is {}, but must not exceed profiling.profile_freq, {}",
                    profiling.profiler_active, profiling.profile_freq));
  }
  const bool has_config = !config.model.config_path.empty();
  if ((has_config || !config.checkpoint.initial_load_path.empty()) &&
      config.model.flavor != JobConfig::Model().flavor) {
    notes.push_back(fmt::format("no effect while {} gives the shape: model.flavor",
                                has_config ? "model.config_path" : "checkpoint.initial_load_path"));
  }
}

}  // namespace

List review_options(const JobConfig& config) {
  JobConfig copy = config;
  // Async tensor parallelism turns compilation on, and with it the options under [compile].
  copy.training.compile |=
      copy.parallelism.enable_async_tensor_parallel && copy.parallelism.tensor_parallel_degree > 1;
  if (copy.checkpoint.create_seed_checkpoint) copy.checkpoint.enable_checkpoint = true;
  const std::vector<Option> table = options::options_of(copy);

  const bool is_implied_length = config.validation.seq_len == config.training.seq_len;

  List notes;
  List refusals;
  std::map<std::string, List> switched_off;
  for (const Option& option : table) {
    if (is_default(option) || (option.name == "validation.seq_len" && is_implied_length)) continue;
    const Option* feature = option.feature.empty() ? nullptr : &find_option(table, option.feature);
    if (feature != nullptr && is_off(*feature)) {
      switched_off[setting_of(*feature)].emplace_back(option.name);
    } else if (feature != nullptr && feature->status == options::kRefused) {
      continue;  // the feature's own refusal says it all
    } else if (option.status == options::kNoEffect) {
      notes.push_back(fmt::format("{} has no effect here. {}", option.name, option.help));
    } else if (option.status == options::kRefused) {
      refusals.push_back(fmt::format("{} is not supported; set it to {}. {}", setting_of(option),
                                     options::format_value(default_of(option.name)), option.help));
    }
  }
  for (const auto& [feature, names] : switched_off) {
    notes.push_back(fmt::format("no effect while {}: {}", feature, absl::StrJoin(names, ", ")));
  }
  review_combinations(config, notes, refusals);
  if (!refusals.empty()) refuse("{}", absl::StrJoin(refusals, "\n  "));
  note_unknown_keys(config, notes);
  for (std::string& note : options::describe_dialect(config)) notes.push_back(std::move(note));
  return notes;
}

}  // namespace titan
