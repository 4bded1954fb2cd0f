#include "torchtitan_cpp/checkpoint/index.h"

#include <algorithm>
#include <array>
#include <type_traits>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/json.h"
#include "torchtitan_cpp/checkpoint/data_fields.h"
#include "torchtitan_cpp/models/family.h"
#include "torchtitan_cpp/models/hf_config.h"
#include "torchtitan_cpp/tokenizers/tokenizer_config.h"

namespace titan {
namespace {

constexpr const char* kFormat = "torchtitan_cpp checkpoint";
constexpr std::array<std::string_view, 4> kNormNames = {"rmsnorm", "layernorm", "np_layernorm",
                                                        "layernorm_with_bias"};

// Each record's keys are listed once, for both directions: `field` is a Writer or a Reader. They are spelled
// out, so that renaming a member cannot change the format. Version 1 lacks the keys of `field.added`, and
// reading it leaves their members as they are.
void fields(auto& field, RopeScaling& scaling) {
  field("factor", scaling.factor);
  field("low_freq_factor", scaling.low_freq_factor);
  field("high_freq_factor", scaling.high_freq_factor);
  field("original_max_positions", scaling.original_max_positions);
  field.added("kind", scaling.kind);
  field.added("amplitude", scaling.amplitude);
  field.added("truncates", scaling.truncates);
}

void fields(auto& field, ModelArgs& model) {
  field("dim", model.dim);
  field("n_layers", model.n_layers);
  field("n_heads", model.n_heads);
  field("n_kv_heads", model.n_kv_heads);
  field("head_dim", model.head_dim);
  field("ffn_dim", model.ffn_dim);
  field("vocab_size", model.vocab_size);
  field("rope_theta", model.rope_theta);
  field("rope_scaling", model.rope_scaling);
  field("norm_eps", model.norm_eps);
  field("norm_type", model.norm);
  field("tie_embeddings", model.tie_embeddings);
  field.added("model_type", model.family);
  field.added("rope_fraction", model.rope_fraction);
  field.added("max_positions", model.max_positions);
  field.added("sliding_window", model.sliding_window);
  field.added("n_experts", model.n_experts);
  field.added("experts_per_token", model.experts_per_token);
  field.added("expert_dim", model.expert_dim);
  field.added("aux_loss_coef", model.aux_loss_coef);
  field.added("layer_types", model.layer_types);
  field.added("settings", model.settings);
}

void fields(auto& field, Lora& lora) {
  field("rank", lora.rank);
  field("alpha", lora.alpha);
  field("targets", lora.targets);
}

void fields(auto& field, BaseModel& base) {
  field("name", base.name);
  field("path", base.path);
  field("digests", base.digests);
}

void fields(auto& field, RunChange& change) {
  field("step", change.step);
  field("setting", change.setting);
  field("from", change.from);
  field("to", change.to);
}

void fields(auto& field, Progress& progress) {
  field("step", progress.step);
  field("optimizer_start", progress.optimizer_start);
  field("schedule_start", progress.schedule_start);
  field("data_position", progress.data);
  field("skipped_samples", progress.skipped_samples);
  field("unlogged_steps", progress.unlogged_steps);
  field("unlogged_loss", progress.unlogged_loss);
  field.added("unlogged_labels", progress.unlogged_labels);
  field.added("tokens_seen", progress.tokens_seen);
  field.added("wandb_run", progress.wandb_run);
  field.added("changes", progress.changes);
}

void fields(auto& field, StoredTensor& tensor) {
  field("shape", tensor.shape);
  field("layout", tensor.layout);
}

void fields(auto& field, CheckpointIndex& index) {
  field("weights_only", index.weights_only);
  field("progress", index.progress);
  field("model", index.model);
  field.added("lora", index.lora);
  field.added("base", index.base);
  field.added("derived_options", index.derived_options);
  field("data", index.data);
  field("tokenizer", index.tokenizer);
  field.added("has_tokenizer", index.has_tokenizer);
  field.added("text_rules", index.text_rules);
  field.added("source_files", index.source_files);
  field.added("longest_seq_len", index.longest_seq_len);
  field("float8_sites", index.float8_sites);
  field("shards", index.shards);
  field("layouts", index.layouts);
  field("tensors", index.tensors);
}

template <typename T>
concept Scalar = std::is_arithmetic_v<T> || std::is_same_v<T, std::string>;

struct Writer {
  template <typename T>
  void operator()(const char* key, T& value) {
    object[key] = write(value);
  }
  void added(const char* key, auto& value) { (*this)(key, value); }

  template <typename T>
  static Json write(T& value) {
    if constexpr (Scalar<T>) {
      return value;
    } else {
      Writer writer;
      fields(writer, value);
      return std::move(writer.object);
    }
  }
  static Json write(NormType& norm) { return kNormNames.at(static_cast<size_t>(norm)); }
  static Json write(RopeScaling::Kind& kind) { return RopeScaling::kKindNames.at(kind); }
  static Json write(ModelSetting& setting) {
    return std::visit([](const auto& value) { return Json(value); }, setting);
  }
  static Json write(StoredBlock& stored) {
    const Block& block = stored.block;
    return {stored.shard, block.first_row, block.rows, block.first_col, block.cols};
  }
  template <typename T>
  static Json write(std::optional<T>& value) {
    return value ? write(*value) : Json();
  }
  template <typename T>
  static Json write(std::vector<T>& values) {
    Json list = Json::array();
    for (T& value : values) list.push_back(write(value));
    return list;
  }
  template <typename T>
  static Json write(std::map<std::string, T>& values) {
    Writer writer;
    for (auto& [key, value] : values) writer(key.c_str(), value);
    return std::move(writer.object);
  }

  Json object = Json::object();
};

struct Reader {
  template <typename T>
  void operator()(const char* key, T& value) const {
    read(object->at(key), value);
  }
  void added(const char* key, auto& value) const {
    if (object->contains(key)) (*this)(key, value);
  }

  template <typename T>
  static void read(const Json& json, T& value) {
    if constexpr (Scalar<T>) {
      json.get_to(value);
    } else {
      const Reader reader{&json};
      fields(reader, value);
    }
  }
  template <typename Enum>
  static void read_name(const Json& json, std::span<const std::string_view> names, Enum& value) {
    const auto name = std::ranges::find(names, json.get<std::string>());
    if (name == names.end())
      refuse("the checkpoint's model has {}, which this release does not know", json.dump());
    value = static_cast<Enum>(name - names.begin());
  }
  static void read(const Json& json, NormType& norm) { read_name(json, kNormNames, norm); }
  static void read(const Json& json, RopeScaling::Kind& kind) {
    read_name(json, RopeScaling::kKindNames, kind);
  }
  static void read(const Json& json, ModelSetting& setting) {
    if (json.is_boolean()) {
      setting = json.get<bool>();
    } else {
      setting = json.is_number() ? ModelSetting(json.get<double>()) : ModelSetting(json.get<std::string>());
    }
  }
  static void read(const Json& json, StoredBlock& stored) {
    const auto [shard, first_row, rows, first_col, cols] = json.get<std::array<int64_t, 5>>();
    stored = {shard, {first_row, rows, first_col, cols}};
  }
  template <typename T>
  static void read(const Json& json, std::optional<T>& value) {
    if (!json.is_null()) read(json, value.emplace());
  }
  template <typename T>
  static void read(const Json& json, std::vector<T>& values) {
    for (const Json& item : json) read(item, values.emplace_back());
  }
  template <typename T>
  static void read(const Json& json, std::map<std::string, T>& values) {
    for (const auto& [key, item] : json.items()) read(item, values[key]);
  }

  const Json* object;
};

std::string text_of(const Json& json) { return format_json(json, -1); }

// Version 1 describes each corpus in two places.
void take_numbered_positions(Json& json, CheckpointIndex& index) {
  Json& places = json.at("progress").at("data_position").at("corpora");
  for (size_t i = 0; i < places.size(); ++i) places.at(i).update(json.at("data").at("corpora").at(i));
  Reader::read(places, index.numbered_positions);
  places.clear();
}

// Version 1 has no counts of tokens, and sums the steps' mean losses. All its tokens were labels.
void count_tokens(CheckpointIndex& index) {
  Progress& progress = index.progress;
  const int64_t per_step = index.data.global_batch * index.data.seq_len;
  progress.tokens_seen = progress.step * per_step;
  progress.unlogged_labels = progress.unlogged_steps * per_step;
  progress.unlogged_loss *= static_cast<double>(per_step);
}

}  // namespace

std::string shard_file(int64_t shard) { return fmt::format("shard-{:05}.safetensors", shard); }

std::string source_file(std::string name) {
  std::ranges::replace(name, '/', '+');
  return "source-" + name;
}

void CheckpointIndex::add_tensor(const std::string& name, const std::vector<int64_t>& shape,
                                 const std::vector<StoredBlock>& blocks) {
  int64_t missing = shape.size() == 2 ? shape[0] * shape[1] : shape.at(0);
  for (const StoredBlock& stored : blocks) missing -= stored.block.rows * stored.block.cols;
  check(missing == 0, "the ranks' blocks of {} are {} elements short of the whole", name, missing);
  const int64_t layout = std::ranges::find(layouts, blocks) - layouts.begin();
  if (layout == std::ssize(layouts)) layouts.push_back(blocks);
  tensors[name] = {shape, layout};
}

std::vector<std::string> CheckpointIndex::files() const {
  std::vector<std::string> names;
  names.reserve(shards);
  for (int64_t shard = 0; shard < shards; ++shard) names.push_back(shard_file(shard));
  names.insert(names.end(), {kIndexFile, kConfigFile});
  if (!tokenizer.empty()) names.push_back(tokenizer);
  if (tokenizer == kTokenizerJsonFile) names.emplace_back(kTokenizerConfigFile);
  for (const std::string& name : source_files) names.push_back(source_file(name));
  return names;
}

// A line for each key: the layouts of a large job would take a million lines if they were indented.
std::string format_index(const CheckpointIndex& index) {
  CheckpointIndex copy = index;
  Json json = Writer::write(copy);
  json.update({{"format", kFormat}, {"version", kCheckpointVersion}});
  return format_json(json, 0) + '\n';
}

CheckpointIndex parse_index(const std::string& text, const std::string& path) {
  try {
    refuse_deep_json(text, path);
    Json json = Json::parse(text);
    if (json.at("format") != kFormat) refuse("{} is not the index of a {}", path, kFormat);
    if (json.at("version") > kCheckpointVersion) {
      refuse("{} has format version {}, and this release reads up to {}; use the release that wrote it", path,
             json.at("version").dump(), kCheckpointVersion);
    }
    CheckpointIndex index{.version = json.at("version")};
    if (index.version == 1) take_numbered_positions(json, index);
    Reader::read(json, index);
    if (!json.at("progress").contains("tokens_seen")) count_tokens(index);
    // A setting that came later has its default.
    index.model.settings.merge(family_args(find_family(index.model.family)).settings);
    index.longest_seq_len = std::max(index.longest_seq_len, index.data.seq_len);
    return index;
  } catch (const Json::exception& error) {
    refuse("{} is not the index of a {}: {}", path, kFormat, error.what());
  }
}

std::vector<std::string> model_differences(const ModelArgs& saved, const ModelArgs& wanted) {
  if (saved.family != wanted.family)
    return {fmt::format("model_type is {}, not {}", saved.family, wanted.family)};
  const auto flattened = [](ModelArgs model) {
    Json json = Writer::write(model);
    json.update(Json(json.at("settings")));
    json.erase("settings");
    return json;
  };
  const Json has = flattened(saved);
  const Json wants = flattened(wanted);
  std::vector<std::string> differences;
  for (const auto& [key, value] : has.items()) {
    if (value == wants.at(key)) continue;
    differences.push_back(fmt::format("{} is {}, not {}", key, text_of(value), text_of(wants.at(key))));
  }
  return differences;
}

bool have_same_weights(ModelArgs saved, const ModelArgs& wanted) {
  saved.rope_theta = wanted.rope_theta;
  saved.rope_scaling = wanted.rope_scaling;
  saved.norm_eps = wanted.norm_eps;
  saved.sliding_window = wanted.sliding_window;
  saved.experts_per_token = wanted.experts_per_token;
  saved.aux_loss_coef = wanted.aux_loss_coef;
  if (saved.n_experts == 0) saved.layer_types = wanted.layer_types;
  return saved == wanted;
}

}  // namespace titan
