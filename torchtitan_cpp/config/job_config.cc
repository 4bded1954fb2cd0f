#include "torchtitan_cpp/config/job_config.h"

#include <algorithm>
#include <map>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/config/dialect.h"
#include "torchtitan_cpp/config/settings.h"
#include "torchtitan_cpp/config/spellings.h"
#include "torchtitan_cpp/config/suggestions.h"

namespace titan {
namespace options {
namespace {

constexpr std::string_view kShardDegree = "parallelism.data_parallel_shard_degree";
constexpr std::string_view kReplicateDegree = "parallelism.data_parallel_replicate_degree";
constexpr std::string_view kWarmupSteps = "training.warmup_steps";

// What the file says, or what the flags say, by canonical name.
class Layer {
 public:
  struct Entry {
    Value value;
    const Setting* setting;  // these lie in one array, in the order given
  };

  // In a file, two spellings of one option must agree. Among flags the last one wins.
  enum class Source : uint8_t { kFile, kFlags };

  Layer(const std::vector<Setting>& settings, Source source, List& faults)
      : source_(source), faults_(&faults) {
    for (const Setting& setting : settings) {
      const Spelling& spelling = *find_spelling(setting.key);
      try {
        for (const auto& [option, value] :
             spelling.meaning(checked(setting.value, spelling.type, spelling.rule))) {
          assign(option, {value, &setting});
        }
      } catch (const Refusal& refusal) {
        faults.push_back(fmt::format("{} {}", setting.origin, refusal.what()));
      }
    }
  }

  void assign(std::string_view option, const Entry& entry) {
    Entry& held = entries_.emplace(option, entry).first->second;
    if (source_ == Source::kFile && held.value != entry.value) {
      faults_->push_back(fmt::format("{} makes {} {}, but {} makes it {}; remove one of them",
                                     entry.setting->origin, option, format_value(entry.value),
                                     held.setting->origin, format_value(held.value)));
    }
    if (entry.setting > held.setting) held = entry;
  }

  const Entry* find(std::string_view option) const {
    const auto found = entries_.find(option);
    return found == entries_.end() ? nullptr : &found->second;
  }

  void apply(JobConfig& config) const {
    for (const Option& option : options_of(config)) {
      const Entry* entry = find(option.name);
      if (entry == nullptr) continue;
      option.set(entry->value);
      config.given.emplace(option.name);
    }
  }

 private:
  Source source_;
  List* faults_;
  std::map<std::string_view, Entry> entries_;
};

// Turns data_parallel_degree and data_parallel_type into the shard and replicate degrees. Whichever of the
// two `layer` leaves out comes from `before`, the degrees beneath it. Returns whether the type is now ddp.
bool resolve_data_parallel(Layer& layer, const JobConfig::Parallelism& before, bool was_ddp) {
  const Layer::Entry* degree = layer.find(kDataParallelDegree);
  const Layer::Entry* type = layer.find(kDataParallelType);
  const int64_t shard = before.data_parallel_shard_degree;
  const int64_t replicate = before.data_parallel_replicate_degree;
  was_ddp = was_ddp || (shard == 1 && replicate != 1);
  const bool ddp = type != nullptr ? std::get<std::string>(type->value) == "ddp" : was_ddp;
  const std::string_view taker = ddp ? kReplicateDegree : kShardDegree;

  if (degree != nullptr) layer.assign(taker, *degree);
  if (type != nullptr && ddp != was_ddp) {
    const int64_t ranks = shard < 0 || replicate < 0 ? -1 : shard * replicate;
    if (layer.find(taker) == nullptr) layer.assign(taker, {ranks, type->setting});
    layer.assign(ddp ? kShardDegree : kReplicateDegree, {int64_t{1}, type->setting});
  }
  return ddp;
}

// training.warmup_pct is a share of the final number of steps, whichever layer sets that.
void resolve_warmup_share(Layer& layer, int64_t steps, std::optional<double>& in_effect) {
  const Layer::Entry* share = layer.find(kWarmupShare);
  if (share != nullptr) {
    const auto warmup = static_cast<int64_t>(std::get<double>(share->value) * static_cast<double>(steps));
    layer.assign(kWarmupSteps, {warmup, share->setting});
  }
  if (const Layer::Entry* warmup = layer.find(kWarmupSteps)) {
    const bool is_share = share != nullptr && warmup->setting == share->setting;
    in_effect = is_share ? std::optional(std::get<double>(share->value)) : std::nullopt;
  }
}

// The defaults that depend on other options.
void apply_implications(JobConfig& config) {
  const auto given = [&](std::string_view option) { return config.given.contains(option); };
  const std::string& flavor = config.model.flavor;
  if (!given("training.document_masking") &&
      (flavor.find("_flex") != std::string::npos || flavor.find("_varlen") != std::string::npos)) {
    config.training.document_masking = true;
  }
  if (!given("activation_checkpoint.mode") && given("activation_checkpoint.selective_ac_option"))
    config.activation_checkpoint.mode = "selective";
  // The data may yet decide the number of steps.
  if (config.warmup_share && (config.training.epochs || !given("training.steps")))
    config.given.erase(std::string(kWarmupSteps));
  if (!given("validation.seq_len")) config.validation.seq_len = config.training.seq_len;
  JobConfig::Checkpoint& checkpoint = config.checkpoint;
  if (!checkpoint.enable_checkpoint.has_value()) {
    if (!given("checkpoint.keep_latest_k")) checkpoint.keep_latest_k = 2;
    if (!given("checkpoint.interval") &&
        (!given("checkpoint.interval_type") || checkpoint.interval_type == "seconds")) {
      checkpoint.interval_type = "seconds";
      checkpoint.interval = 1800;
    }
  }
  if (config.checkpoint.initial_load_in_hf && config.checkpoint.initial_load_path.empty()) {
    config.checkpoint.initial_load_path = config.model.tokenizer_path;
  }
}

void check_combinations(const JobConfig& config, List& faults) {
  if (config.parallelism.data_parallel_shard_degree < 0 &&
      config.parallelism.data_parallel_replicate_degree < 0) {
    faults.push_back(fmt::format("{} and {} are both -1; only one can take the remaining ranks", kShardDegree,
                                 kReplicateDegree));
  }
  if (config.job.dump_folder.empty()) faults.emplace_back("job.dump_folder is empty; name a folder");
  if (config.checkpoint.initial_load_in_hf && config.checkpoint.initial_load_path.empty()) {
    faults.emplace_back("checkpoint.initial_load_in_hf needs a folder; set checkpoint.initial_load_path");
  }
}

List name_unknown_keys(const Settings& file, const Settings& flags) {
  List lines;
  for (const Settings* settings : {&file, &flags}) {
    for (const Setting& setting : settings->unknown) {
      const std::string suggestion = suggestion_for(setting.key, settings == &flags ? "--" : "");
      lines.push_back(
          fmt::format("{} is not an option{}{}", setting.origin, suggestion.empty() ? "" : "; ", suggestion));
    }
  }
  return lines;
}

void refuse_if_any(List faults, const List& unknown_keys) {
  faults.insert(faults.end(), unknown_keys.begin(), unknown_keys.end());
  if (faults.empty()) return;
  const char* remedy = unknown_keys.empty()
                           ? ""
                           : "\nTo run without the keys that are not options, add --job.ignore_unknown_keys";
  if (faults.size() == 1) refuse("{}{}", faults.front(), remedy);
  std::string lines;
  for (const std::string& fault : faults) lines += "\n  " + fault;
  refuse("the config has {} faults:{}{}", faults.size(), lines, remedy);
}

List keys_of(const Settings& settings) {
  List keys;
  for (const auto* group : {&settings.known, &settings.unknown}) {
    for (const Setting& setting : *group) keys.push_back(setting.key);
  }
  return keys;
}

// `saved` stands for the content of job.config_file.
JobConfig load(std::span<const std::string> args, const std::string* saved = nullptr) {
  List faults;
  const Settings flag_settings = read_flags(args, faults);
  Layer flags(flag_settings.known, Layer::Source::kFlags, faults);

  const Layer::Entry* named = flags.find("job.config_file");
  const std::string path = named != nullptr ? std::get<std::string>(named->value) : "";
  const Settings file_settings =
      path.empty() ? Settings() : read_toml(saved != nullptr ? *saved : read_config_file(path), path, faults);
  Layer file(file_settings.known, Layer::Source::kFile, faults);

  JobConfig config;
  file.apply(config);
  flags.apply(config);
  const int64_t steps = config.training.steps;

  config = JobConfig{.file_keys = keys_of(file_settings), .flag_keys = keys_of(flag_settings)};
  bool ddp = false;
  for (Layer* layer : {&file, &flags}) {
    ddp = resolve_data_parallel(*layer, config.parallelism, ddp);
    resolve_warmup_share(*layer, steps, config.warmup_share);
    layer->apply(config);
  }
  apply_implications(config);
  follow_dialect(config);
  check_combinations(config, faults);
  const bool ignores_unknown = config.job.ignore_unknown_keys || saved != nullptr;
  refuse_if_any(faults, ignores_unknown ? List() : name_unknown_keys(file_settings, flag_settings));
  return config;
}

}  // namespace
}  // namespace options

JobConfig load_job_config(std::span<const std::string> args) { return options::load(args); }

JobConfig parse_saved_config(const std::string& text, const std::string& path) {
  return options::load(std::vector{"--job.config_file=" + path}, &text);
}

bool JobConfig::Checkpoint::allows(std::string_view change) const {
  return std::ranges::count(allow_changes, change) > 0;
}

}  // namespace titan
