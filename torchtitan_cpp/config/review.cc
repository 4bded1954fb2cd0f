// No option is silently ignored: it takes effect, or is reported as having none, or is refused.
#include <absl/strings/str_join.h>

#include <algorithm>
#include <initializer_list>
#include <map>

#include "torchtitan_cpp/base/error.h"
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

std::string setting_of(const Option& option) {
  return fmt::format("{} = {}", option.name, options::format_value(option.get()));
}

// A name that ends in a dot stands for every key under it.
bool file_uses(const JobConfig& config, std::initializer_list<std::string_view> names) {
  return std::ranges::any_of(config.file_keys, [&](const std::string& key) {
    return std::ranges::any_of(names, [&](std::string_view name) {
      return name.ends_with('.') ? key.starts_with(name) : key == name;
    });
  });
}

bool was_given(const JobConfig& config, std::string_view key) {
  return std::ranges::count(config.file_keys, key) + std::ranges::count(config.flag_keys, key) > 0;
}

// Only keys that are not our own names can tell where a file came from.
void note_dialect(const JobConfig& config, List& notes) {
  const bool since_v0_2 = file_uses(config, {"quantize.", "compile.enable", "model.hf_assets_path",
                                             "checkpoint.enable", "memory_estimation.enable"});
  const bool since_v0_1 =
      since_v0_2 || file_uses(config, {"training.local_batch_size", "checkpoint.last_save_model_weights_only",
                                       "checkpoint.last_save_model_only"});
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
  const bool debug_model = llama3_flavor && config.model.flavor.starts_with("debugmodel");
  if (since_v0_1 && debug_model && !config.model.n_layers) {
    note("v0.1.0", "gives debugmodel 6 layers where this run has 8", "model.n_layers = 6");
  }
  if (since_v0_2 && debug_model && !config.model.vocab_size) {
    note("v0.2.0", "gives debugmodel a vocabulary of 2048 where this run has the tokenizer's",
         "model.vocab_size = 2048");
  }
  if (since_v0_1 && config.checkpoint.enable_checkpoint && !was_given(config, "checkpoint.keep_latest_k")) {
    note("v0.1.0", "keeps the last 10 checkpoints where this run keeps all", "checkpoint.keep_latest_k = 10");
  }
  const auto names_output = [](const std::string& filter) {
    return std::string_view("output").find(filter) != std::string_view::npos;
  };
  if (since_v0_1 && config.float8.enable_float8_linear &&
      std::ranges::none_of(config.float8.filter_fqns, names_output)) {
    notes.push_back(
        fmt::format("{} is spelled like a file of torchtitan v0.1.0 or later, which runs the output layer in "
                    "float8 unless filter_fqns names it; this run never does",
                    config.job.config_file));
  }
  if (since_v0_2 && llama3_flavor && !config.model.rope_scaling) {
    note("v0.2.0", "scales RoPE as Llama 3.1 does where this run does not",
         "model.rope_scaling = \"llama3.1\"");
  }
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
  if (recompute.mode == "memory_budget") {
    refusals.emplace_back(
        "activation_checkpoint.mode = \"memory_budget\" is not supported; use selective or full");
  }
  if (recompute.mode != "selective" &&
      recompute.selective_ac_option != JobConfig::ActivationCheckpoint().selective_ac_option) {
    notes.push_back(fmt::format(
        "no effect while activation_checkpoint.mode = \"{}\": activation_checkpoint.selective_ac_option",
        recompute.mode));
  }
  if ((recompute.mode != "selective" || recompute.selective_ac_option != "op") &&
      recompute.per_op_sac_force_recompute_mm_shapes_by_fqns !=
          JobConfig::ActivationCheckpoint().per_op_sac_force_recompute_mm_shapes_by_fqns) {
    notes.emplace_back(
        "no effect unless activation_checkpoint.mode = \"selective\" with \"op\": "
        "activation_checkpoint.per_op_sac_force_recompute_mm_shapes_by_fqns");
  }
  if (!config.optimizer.fused && was_given(config, "optimizer.implementation")) {
    notes.emplace_back(
        "optimizer.implementation has no effect here. The optimizer is always one fused pass.");
  }
  if (config.parallelism.context_parallel_load_balancer == "ptrr") {
    notes.emplace_back(
        "parallelism.context_parallel_load_balancer = \"ptrr\" is not supported; headtail is used, which "
        "gives the same loss");
  }
  if (config.float8.precompute_float8_dynamic_scale_for_fsdp &&
      !config.float8.enable_fsdp_float8_all_gather) {
    notes.emplace_back(
        "no effect while float8.enable_fsdp_float8_all_gather = false: "
        "float8.precompute_float8_dynamic_scale_for_fsdp");
  }
  const auto& profiling = config.profiling;
  if (profiling.enable_profiling && profiling.profiler_active > profiling.profile_freq) {
    refusals.push_back(
        fmt::format("profiling.profiler_active is {}, but must not exceed profiling.profile_freq, {}",
                    profiling.profiler_active, profiling.profile_freq));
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
  note_dialect(config, notes);
  return notes;
}

}  // namespace titan
