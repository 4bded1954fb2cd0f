// No option is silently ignored: it takes effect, or is reported as having none, or is refused.
#include <absl/strings/str_join.h>

#include <algorithm>
#include <initializer_list>
#include <map>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/config/job_config.h"
#include "torchtitan_cpp/config/option.h"

namespace titan {
namespace {

using options::List;
using options::Option;

options::Value default_of(std::string_view name) {
  return find_option(options::default_options(), name).get();
}

bool is_default(const Option& option) { return option.get() == default_of(option.name); }

std::string setting_of(const Option& option) {
  return fmt::format("{} = {}", option.name, options::format_value(option.get()));
}

bool file_uses(const JobConfig& config, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(config.file_keys, [&](const std::string& key) {
    return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return key.starts_with(prefix); });
  });
}

bool was_given(const JobConfig& config, std::string_view key) {
  return std::ranges::count(config.file_keys, key) + std::ranges::count(config.flag_keys, key) > 0;
}

// Only keys that are not our own names can tell where a file came from.
void note_dialect(const JobConfig& config, List& notes) {
  const bool since_v0_2 = file_uses(config, {"quantize.", "compile.enable", "model.hf_assets_path"});
  const bool since_v0_1 = since_v0_2 || file_uses(config, {"training.local_batch_size"});
  const bool llama3_flavor = config.model.name == "llama3" && config.model.config_path.empty();
  const auto note = [&](std::string_view version, std::string_view difference, std::string_view remedy) {
    notes.push_back(
        fmt::format("{} is spelled like a file of torchtitan {} or later, which {}; to match it, set {}",
                    config.job.config_file, version, difference, remedy));
  };
  if (since_v0_1 && config.training.warmup_steps > 0 && !was_given(config, "lr_scheduler.warmup_formula")) {
    note("v0.1.0", "warms up by s / W where this run uses s / (W + 1)",
         "lr_scheduler.warmup_formula = \"v0.1.0\"");
  }
  if (since_v0_1 && llama3_flavor && config.model.flavor == "debugmodel" && !config.model.n_layers) {
    note("v0.1.0", "gives debugmodel 6 layers where this run has 8", "model.n_layers = 6");
  }
  if (since_v0_2 && llama3_flavor && !config.model.rope_scaling) {
    note("v0.2.0", "scales RoPE as Llama 3.1 does where this run does not",
         "model.rope_scaling = \"llama3.1\"");
  }
}

// Options whose fate depends on the value of another.
void review_combinations(const JobConfig& config, List& notes, List& refusals) {
  const auto& recompute = config.activation_checkpoint;
  if (recompute.mode == "memory_budget") {
    refusals.emplace_back(
        "activation_checkpoint.mode = \"memory_budget\" is not built yet; use selective or full");
  }
  if (recompute.mode != "selective" &&
      recompute.selective_ac_option != JobConfig::ActivationCheckpoint().selective_ac_option) {
    notes.push_back(fmt::format(
        "no effect while activation_checkpoint.mode = \"{}\": activation_checkpoint.selective_ac_option",
        recompute.mode));
  }
  if (config.parallelism.context_parallel_load_balancer == "ptrr") {
    notes.emplace_back(
        "parallelism.context_parallel_load_balancer = \"ptrr\" is not built; headtail is used");
  }
  if (config.float8.precompute_float8_dynamic_scale_for_fsdp &&
      !config.float8.enable_fsdp_float8_all_gather) {
    notes.emplace_back(
        "no effect while float8.enable_fsdp_float8_all_gather = false: "
        "float8.precompute_float8_dynamic_scale_for_fsdp");
  }
  if (!config.model.config_path.empty() && config.model.flavor != JobConfig::Model().flavor) {
    notes.emplace_back("no effect while model.config_path gives the shape: model.flavor");
  }
}

}  // namespace

List review_options(const JobConfig& config) {
  JobConfig copy = config;
  // Async tensor parallelism turns compilation on, and with it the options under [compile].
  copy.training.compile |=
      copy.parallelism.enable_async_tensor_parallel && copy.parallelism.tensor_parallel_degree > 1;
  copy.checkpoint.enable_checkpoint |= copy.checkpoint.create_seed_checkpoint;
  const std::vector<Option> table = options::options_of(copy);

  List notes;
  List refusals;
  List not_built;
  std::map<std::string, List> switched_off;
  for (const Option& option : table) {
    if (is_default(option)) continue;
    const Option* feature = option.feature.empty() ? nullptr : &find_option(table, option.feature);
    if (feature != nullptr && is_default(*feature)) {
      switched_off[setting_of(*feature)].emplace_back(option.name);
    } else if (feature != nullptr && feature->status == options::kRefused) {
      continue;  // the feature's own refusal says it all
    } else if (option.status == options::kNoEffect) {
      notes.push_back(fmt::format("{} has no effect here. {}", option.name, option.help));
    } else if (option.status == options::kNotBuilt) {
      not_built.emplace_back(option.name);
    } else if (option.status == options::kRefused) {
      refusals.push_back(fmt::format("{} is not built yet; set it to {}", setting_of(option),
                                     options::format_value(default_of(option.name))));
    }
  }
  if (!not_built.empty()) notes.push_back("not built yet, so no effect: " + absl::StrJoin(not_built, ", "));
  for (const auto& [feature, names] : switched_off) {
    notes.push_back(fmt::format("no effect while {}: {}", feature, absl::StrJoin(names, ", ")));
  }
  review_combinations(config, notes, refusals);
  if (!refusals.empty()) refuse("{}", absl::StrJoin(refusals, "\n  "));
  note_dialect(config, notes);
  return notes;
}

}  // namespace titan
