#include "torchtitan_cpp/train/job_model.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/base/text_encoding.h"
#include "torchtitan_cpp/models/hf_config.h"
#include "torchtitan_cpp/tokenizers/tokenizer_config.h"

namespace titan {
namespace {

bool began_from_scratch(const ModelOrigin& origin) {
  return origin.run ? origin.run->checkpoint.initial_load_path.empty() : !origin.weights;
}

// Whether the job leaves the choice to its weights. So does the run's own path or a preset's, with nothing at
// it.
bool names_no_tokenizer(const JobConfig& config, const ModelOrigin& origin) {
  const std::string& path = config.model.tokenizer_path;
  std::error_code ignored;
  const bool is_missing = !std::filesystem::exists(path, ignored);
  if (origin.run && is_missing && path == origin.run->model.tokenizer_path) return true;
  if (origin.run && began_from_scratch(origin)) return false;
  if (path.empty()) return true;
  const bool is_flag = std::ranges::any_of(config.flag_keys, [](const std::string& key) {
    return key == "model.tokenizer_path" || key == "model.hf_assets_path";
  });
  if (is_flag || config.job.config_file.empty() || !is_missing) return false;
  log_info("There is no {}, so the tokenizer is that of the weights", path);
  return true;
}

// Empty if they are the same.
std::string tokenizer_difference(const Tokenizer& given, const std::string& own_path, bool compares_marks) {
  std::unique_ptr<Tokenizer> own;
  try {
    own = load_tokenizer(own_path, "theirs cannot be read");
  } catch (const Refusal& cause) {
    return cause.what();
  }
  if (!give_same_ids(given, *own)) return "it gives other ids";
  if (!compares_marks || (given.bos() == own->bos() && given.eos() == own->eos())) return "";
  return fmt::format("its BOS and EOS are {} and {}, not {} and {}", given.bos(), given.eos(), own->bos(),
                     own->eos());
}

void choose_tokenizer(const JobConfig& config, const ModelOrigin& origin, std::string_view option,
                      JobModel& model) {
  const std::string& given = config.model.tokenizer_path;
  const auto use = [&](const std::string& path, std::string_view source) {
    model.tokenizer = load_tokenizer(path, source);
    model.tokenizer_path = path;
  };
  if (!origin.weights || !origin.weights->tokenizer_path) {
    use(given, option);
    model.has_default_tokenizer = given.empty();
    return;
  }
  const std::string& own = *origin.weights->tokenizer_path;
  const std::string source = "the tokenizer of " + origin.weights->folder;
  if (names_no_tokenizer(config, origin)) {
    use(own, source);
    return;
  }
  use(given, option);
  // A bare file, such as Llama 3's original/tokenizer.model, only guesses at BOS and EOS.
  const bool is_bare = read_tokenizer_side_files(given).empty();
  const std::string difference = tokenizer_difference(*model.tokenizer, own, !is_bare);
  if (difference.empty()) {
    if (is_bare || origin.run) use(own, source);
    return;
  }
  if (!config.checkpoint.allows("tokenizer")) {
    refuse(
        "{} ({}) is not the tokenizer that {} was trained with: {}. Give that one{}, or add tokenizer to "
        "checkpoint.allow_changes",
        option, given.empty() ? "bytes" : given, origin.weights->folder, difference,
        began_from_scratch(origin) ? "" : " or none");
  }
  model.has_new_tokenizer = true;
}

std::vector<int32_t> template_markers(const JobModel& model, const SavedModel& weights) {
  const Tokenizer& tokenizer = *model.tokenizer;
  const TokenizerConventions conventions = read_tokenizer_conventions(model.tokenizer_path, tokenizer.bos());
  if (!conventions.chat_templates.empty() && conventions.largest_added_id >= tokenizer.vocab_size()) {
    refuse(
        "the tokenizer_config.json of {} adds tokens that its tokenizer lacks, so its chat markers would be "
        "split. Save the tokenizer with transformers, which writes a tokenizer.json, or set "
        "training.special_tokens = false",
        weights.folder);
  }
  std::string templates = conventions.chat_templates;
  std::set<int32_t> markers;
  if (weights.tokenizer_path && !model.has_new_tokenizer) {
    if (weights.rules) markers.insert(weights.rules->markers.begin(), weights.rules->markers.end());
    if (*weights.tokenizer_path != model.tokenizer_path)
      templates += read_tokenizer_conventions(*weights.tokenizer_path, tokenizer.bos()).chat_templates;
  }
  for (const int32_t id : markers_of_template(tokenizer, templates)) markers.insert(id);
  return {markers.begin(), markers.end()};
}

TextRules choose_rules(const JobConfig& config, const ModelOrigin& origin, const JobModel& model) {
  const Tokenizer& tokenizer = *model.tokenizer;
  const std::optional<SavedModel>& weights = origin.weights;
  const bool has_own =
      weights && !model.has_new_tokenizer && (weights->tokenizer_path || model.has_default_tokenizer);
  const std::optional<bool>& special_tokens = config.training.special_tokens;
  TextRules rules;
  rules.bos_begins_document = tokenizer.bos() != kNoToken && tokenizer.bos() != tokenizer.eos();
  if (has_own && weights->rules) {
    if (origin.run) rules = *weights->rules;
    if (origin.run && origin.run->training.special_tokens == special_tokens) return rules;
    rules.adds_bos = weights->rules->adds_bos;
  } else {
    const TokenizerConventions conventions = read_tokenizer_conventions(
        has_own ? weights->tokenizer_path.value_or("") : model.tokenizer_path, tokenizer.bos());
    rules.adds_bos =
        rules.bos_begins_document && !conventions.denies_bos && (conventions.adds_bos || !has_own);
  }
  rules.eos_ends_plain_text = special_tokens != false;
  rules.markers.clear();
  if (special_tokens == true) rules.markers = all_markers(tokenizer);
  if (!special_tokens && weights && !began_from_scratch(origin))
    rules.markers = template_markers(model, *weights);
  return rules;
}

ModelArgs choose_shape(const JobConfig& config, const ModelOrigin& origin, int64_t vocab_size) {
  if (!origin.weights || !origin.weights->args) return resolve_model_args(config, vocab_size);
  const ModelArgs& stored = *origin.weights->args;
  ModelArgs args = resolve_model_args(config, vocab_size, began_from_scratch(origin) ? nullptr : &stored);
  // A flavor's own scaling may be another in a later release.
  if (origin.run && !config.model.rope_scaling && config.model.config_path.empty())
    args.rope_scaling = stored.rope_scaling;

  ModelArgs saved = resolve_model_args({}, 0, &stored);
  const std::vector<std::string> differences = model_differences(saved, args);
  if (differences.empty()) return args;
  const std::string finding = fmt::format("{} holds another model than the job's: its {}",
                                          origin.weights->folder, fmt::join(differences, "; its "));
  if (origin.run)
    refuse(
        "{}. Give the job that model, whose shape is in the checkpoint's {}, or start a new run in another "
        "job.dump_folder",
        finding, kIndexFile);
  if (!origin.weights->rules && saved.family == args.family)
    saved.norm = args.norm;  // which config.json cannot say
  if (!have_same_weights(saved, args))
    refuse("{}. Leave out model.config_path, model.dim and the like, and the job takes that model", finding);
  log_warning("{}. The job's settings apply", finding);
  return args;
}

std::string read_chat_template(const std::string& path) {
  try {
    const std::string text = decode_text(read_small_file(path), path);
    if (text.find("messages") == std::string::npos)
      refuse("{} is no chat template: it does not read `messages`", path);
    if (path.ends_with(".json")) refuse("{} is JSON; name a file that holds the template alone", path);
    return text;
  } catch (const Refusal& cause) {
    refuse("model.chat_template: {}", cause.what());
  }
}

SourceFiles gather_source_files(const JobConfig& config, const ModelOrigin& origin, const JobModel& model) {
  SourceFiles files;
  if (origin.weights) files = origin.weights->source_files;
  if (model.has_new_tokenizer) forget_tokenizer(files);
  if (!files.contains(kModelConfigFile) && !config.model.config_path.empty() && !origin.run) {
    SourceFiles configs = read_model_configs(config.model.config_path);
    if (!origin.weights && !stop_ids(configs).contains(model.tokenizer->eos())) forget_tokenizer(configs);
    files.merge(configs);
  }
  if (!origin.weights || origin.weights->tokenizer_path != model.tokenizer_path) {
    for (auto& [name, content] : read_tokenizer_side_files(model.tokenizer_path))
      files[name] = std::move(content);
  }
  if (const std::string& path = config.model.chat_template; !path.empty()) {
    std::erase_if(files, [](const auto& file) { return file.first.ends_with(".jinja"); });
    files[kChatTemplateFile] = read_chat_template(path);
  }
  return files;
}

}  // namespace

TokenOptions JobModel::token_options(const JobConfig& config) const {
  const JobConfig::Training& training = config.training;
  return {training.text_field,
          training.token_cache_dir,
          args.vocab_size,
          rules,
          training.token_dtype.value_or(""),
          training.document_masking,
          false,
          training.dataset_format,
          training.special_tokens != false,
          chat_template,
          {training.seq_len + 1, training.packing,
           training.shuffle ? std::optional(config.debug.seed) : std::nullopt}};
}

JobConfig locate_models(JobConfig config, std::optional<ModelPart> weights) {
  JobConfig::Model& model = config.model;
  model.config_path = locate_model(model.config_path, ModelPart::kConfig, "model.config_path");
  model.tokenizer_path = locate_model(model.tokenizer_path, ModelPart::kTokenizer, "model.tokenizer_path");
  std::string& path = config.checkpoint.initial_load_path;
  if (weights) path = locate_model(path, *weights, "checkpoint.initial_load_path");
  return config;
}

ModelOrigin origin_of_new_run(const JobConfig& config) {
  const std::string& path = config.checkpoint.initial_load_path;
  if (path.empty()) return {};
  return {describe_saved_model(path, "checkpoint.initial_load_path")};
}

JobModel resolve_job_model(const JobConfig& config, const ModelOrigin& origin, std::string_view option) {
  JobModel model;
  choose_tokenizer(config, origin, option, model);
  model.args = choose_shape(config, origin, model.tokenizer->vocab_size());
  model.rules = choose_rules(config, origin, model);
  model.source_files = gather_source_files(config, origin, model);
  model.chat_template = find_chat_template(model.source_files, *model.tokenizer);
  model.longest_seq_len = origin.weights ? origin.weights->longest_seq_len : 0;
  return model;
}

void log_unapplied_settings(const JobModel& model) {
  const auto source = model.source_files.find(kModelConfigFile);
  if (source == model.source_files.end()) return;
  const std::vector<std::string> rates = unapplied_dropout(model.args, source->second);
  if (!rates.empty())
    log_warning("The model's config.json asks for dropout, which is not applied: {}", fmt::join(rates, ", "));
}

void refuse_unsuitable_data(const JobConfig& config, const JobModel& model, const JobData& data) {
  const JobConfig::Training& training = config.training;
  const std::string& weights = config.checkpoint.initial_load_path;
  const bool names_data = config.given.contains("training.dataset") || !training.dataset_path.empty() ||
                          !training.dataset_mixture.empty();
  if (!weights.empty() && !names_data) {
    refuse(
        "the job starts from {}, but names no data, and would run it on this project's own source; set "
        "training.dataset_path, or training.dataset",
        weights);
  }
  const bool is_byte_model = model.args.vocab_size <= model.tokenizer->vocab_size();
  if (!model.has_default_tokenizer || is_byte_model || config.checkpoint.allows("tokenizer")) return;
  const bool has_tokens = std::ranges::any_of(data.corpora, &Dataset::is_ids);
  const bool has_text = !std::ranges::all_of(data.corpora, &Dataset::is_ids) ||
                        !std::ranges::all_of(data.held_out, &Dataset::is_ids, &ValidationSet::data);
  const char* remedy =
      "give it as model.tokenizer_path, or to use bytes, add tokenizer to checkpoint.allow_changes";
  if (has_text && !weights.empty())
    refuse("{} does not say which tokenizer it was trained with; {}", weights, remedy);
  if (has_tokens && (has_text || training.document_masking)) {
    refuse("{} needs the tokenizer that made the token files; {}",
           has_text ? "the text beside them" : "training.document_masking", remedy);
  }
}

}  // namespace titan
