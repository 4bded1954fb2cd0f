#include "torchtitan_cpp/config/dialect.h"

#include <absl/strings/str_join.h>
#include <fmt/core.h>

#include <algorithm>
#include <initializer_list>

#include "torchtitan_cpp/config/option.h"

namespace titan::options {
namespace {

// A name that ends in a dot stands for every key under it.
bool file_uses(const JobConfig& config, std::initializer_list<std::string_view> names) {
  return std::ranges::any_of(config.file_keys, [&](const std::string& key) {
    return std::ranges::any_of(names, [&](std::string_view name) {
      return name.ends_with('.') ? key.starts_with(name) : key == name;
    });
  });
}

// Only keys that are not our own names can tell where a file came from.
bool is_since_v0_2(const JobConfig& config) {
  return file_uses(config, {"quantize.", "compile.enable", "model.hf_assets_path", "checkpoint.enable",
                            "memory_estimation.enable"});
}

bool is_since_v0_1(const JobConfig& config) {
  return is_since_v0_2(config) ||
         file_uses(config, {"training.local_batch_size", "checkpoint.last_save_model_weights_only",
                            "checkpoint.last_save_model_only"});
}

}  // namespace

void follow_dialect(JobConfig& config) {
  if (!is_since_v0_1(config)) return;
  const std::vector<Option> table = options_of(config);
  const auto set = [&](const char* name, const Value& value) {
    if (config.given.contains(name)) return;
    find_option(table, name).set(value);
    config.set_by_dialect.emplace(name);
  };
  set("lr_scheduler.warmup_formula", std::string("v0.1.0"));

  const JobConfig::Model& model = config.model;
  if (choice_key(model.name) != "llama3" || !model.config_path.empty() ||
      !config.checkpoint.initial_load_path.empty())
    return;
  const bool is_debug_model = model.flavor.starts_with("debugmodel");
  if (is_debug_model) set("model.n_layers", int64_t{6});
  if (!is_since_v0_2(config)) return;
  if (is_debug_model) set("model.vocab_size", int64_t{2048});
  // torchtitan has neither of these two flavors, which bring their own scaling.
  if (!model.flavor.starts_with('1') && !model.flavor.starts_with('3'))
    set("model.rope_scaling", std::string("llama3.1"));
}

List describe_dialect(const JobConfig& config) {
  if (!is_since_v0_1(config)) return {};
  JobConfig copy = config;
  const std::vector<Option> table = options_of(copy);
  const std::string subject =
      fmt::format("{} is spelled like a file of torchtitan {} or later", config.job.config_file,
                  is_since_v0_2(config) ? "v0.2.0" : "v0.1.0");
  List settings;
  for (const std::string& name : config.set_by_dialect)
    settings.push_back(fmt::format("{} = {}", name, format_value(find_option(table, name).get())));
  List notes;
  if (!settings.empty())
    notes.push_back(
        fmt::format("{}, so it computes as that does: {}", subject, absl::StrJoin(settings, ", ")));
  if (config.checkpoint.enable_checkpoint == true && !config.given.contains("checkpoint.keep_latest_k")) {
    notes.push_back(subject +
                    ", which keeps the last 10 checkpoints where this run keeps all; to match it, set "
                    "checkpoint.keep_latest_k = 10");
  }
  const auto names_output = [](const std::string& filter) {
    return std::string_view("output").find(filter) != std::string_view::npos;
  };
  if (config.float8.enable_float8_linear && !config.float8.include_output &&
      std::ranges::none_of(config.float8.filter_fqns, names_output)) {
    notes.push_back(subject +
                    ", which runs the output layer in float8 unless filter_fqns names it; to match it, set "
                    "float8.include_output");
  }
  return notes;
}

}  // namespace titan::options
