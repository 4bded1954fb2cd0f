#include "torchtitan_cpp/models/config_keys.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "torchtitan_cpp/base/json.h"

namespace titan {
namespace {

constexpr const char* kContextKey = "max_position_embeddings";
constexpr const char* kOriginalContextKey = "original_max_position_embeddings";
constexpr const char* kFractionKey = "partial_rotary_factor";
constexpr const char* kThetaKey = "rope_theta";
constexpr const char* kSparseStepKey = "decoder_sparse_step";
constexpr const char* kDenseLayersKey = "mlp_only_layers";

// Null for a key that is absent or null.
const Json* find_key(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

int64_t integer_at(const Json& object, const char* key, int64_t fallback, int64_t least = 1) {
  const Json* value = find_key(object, key);
  if (value == nullptr) return fallback;
  if (!value->is_number_integer() || *value < least || *value > std::numeric_limits<int32_t>::max())
    refuse("{} must be {}, not {}", key, least > 0 ? "a positive integer" : "an integer of at least 0",
           value->dump());
  return value->get<int64_t>();
}

double positive_at(const Json& object, const char* key, std::optional<double> fallback = std::nullopt) {
  const Json* value = find_key(object, key);
  if (value == nullptr && fallback) return *fallback;
  if (value == nullptr) refuse("{} is missing", key);
  if (!value->is_number() || value->get<double>() <= 0)
    refuse("{} must be above 0, not {}", key, value->dump());
  return value->get<double>();
}

bool flag_at(const Json& object, const char* key, bool fallback) {
  const Json* value = find_key(object, key);
  if (value == nullptr) return fallback;
  if (!value->is_boolean()) refuse("{} must be true or false, not {}", key, value->dump());
  return value->get<bool>();
}

// Few models depend on it, so any number will do.
int64_t context_at(const Json& config, int64_t fallback) {
  const Json given = config.value(kContextKey, Json());
  return given.is_number() && given > 0 && given <= std::numeric_limits<int32_t>::max() ? given.get<int64_t>()
                                                                                        : fallback;
}

Json json_of(const ModelSetting& setting) {
  return std::visit([](const auto& value) { return Json(value); }, setting);
}

// The paper's, for a context `factor` times as long.
double yarn_amplitude(double factor, double weight = 1) {
  return factor <= 1 ? 1 : 0.1 * weight * std::log(factor) + 1;
}

RopeScaling read_yarn(const Json& rope, int64_t original, int64_t context) {
  // transformers takes a 0 in any of these for the default.
  const auto unless_zero = [&](const char* key, double fallback) {
    return rope.value(key, Json()) == 0 ? fallback : positive_at(rope, key, fallback);
  };
  const double factor =
      positive_at(rope, "factor", static_cast<double>(context) / static_cast<double>(original));
  const double weight = unless_zero("mscale", 0);
  const double divisor = unless_zero("mscale_all_dim", 0);
  const double usual = weight > 0 && divisor > 0
                           ? yarn_amplitude(factor, weight) / yarn_amplitude(factor, divisor)
                           : yarn_amplitude(factor);
  return {.factor = factor,
          .low_freq_factor = unless_zero("beta_slow", 1),
          .high_freq_factor = unless_zero("beta_fast", 32),
          .original_max_positions = original,
          .kind = RopeScaling::kYarn,
          .amplitude = positive_at(rope, "attention_factor", usual),
          .truncates = flag_at(rope, "truncate", true)};
}

std::optional<RopeScaling> read_scaling(const Json& rope, const Json& config, int64_t context) {
  const Json* type = find_key(rope, find_key(rope, "rope_type") != nullptr ? "rope_type" : "type");
  if (type == nullptr ? find_key(rope, "factor") == nullptr : *type == "default") return std::nullopt;
  const int64_t original =
      integer_at(config, kOriginalContextKey, integer_at(rope, kOriginalContextKey, context));
  const Json name = type != nullptr ? *type : Json();
  if (name == "linear")
    return RopeScaling{
        .factor = positive_at(rope, "factor"), .original_max_positions = 0, .kind = RopeScaling::kLinear};
  if (name == "yarn") return read_yarn(rope, original, context);
  if (name != "llama3") {
    refuse("the RoPE scaling is {}, but only a rope_type of {} is supported", rope.dump(),
           fmt::join(RopeScaling::kKindNames, ", "));
  }
  const RopeScaling scaling{.factor = positive_at(rope, "factor"),
                            .low_freq_factor = positive_at(rope, "low_freq_factor"),
                            .high_freq_factor = positive_at(rope, "high_freq_factor"),
                            .original_max_positions = original};
  if (scaling.high_freq_factor <= scaling.low_freq_factor)
    refuse("high_freq_factor must exceed low_freq_factor");
  return scaling;
}

Json json_of(const RopeScaling& s) {
  Json rope = {{"rope_type", RopeScaling::kKindNames.at(s.kind)}, {"factor", s.factor}};
  if (s.kind != RopeScaling::kLinear) rope[kOriginalContextKey] = s.original_max_positions;
  if (s.kind == RopeScaling::kLlama3)
    rope.update({{"low_freq_factor", s.low_freq_factor}, {"high_freq_factor", s.high_freq_factor}});
  if (s.kind != RopeScaling::kYarn) return rope;
  // Only what differs from the defaults, since other readers know fewer keys.
  const RopeScaling usual = read_yarn(rope, s.original_max_positions, 0);
  if (s.low_freq_factor != usual.low_freq_factor) rope["beta_slow"] = s.low_freq_factor;
  if (s.high_freq_factor != usual.high_freq_factor) rope["beta_fast"] = s.high_freq_factor;
  if (s.amplitude != usual.amplitude) rope["attention_factor"] = s.amplitude;
  if (!s.truncates) rope["truncate"] = false;
  return rope;
}

// rope_parameters of transformers 5, and over it rope_scaling of transformers 4.
Json rope_settings(const Json& config) {
  Json merged = Json::object();
  for (const char* key : {"rope_parameters", "rope_scaling"}) {
    const Json* rope = find_key(config, key);
    if (rope == nullptr || *rope == Json::object()) continue;
    const auto is_object = [](const Json& value) { return value.is_object(); };
    if (!rope->is_object() || std::ranges::any_of(*rope, is_object))
      refuse("{} must be one object of settings for all layers, not {}", key, rope->dump());
    Json next = *rope;
    for (const char* kept : {kThetaKey, kFractionKey}) {
      if (merged.contains(kept)) next.emplace(kept, merged[kept]);
    }
    merged = next;
  }
  return merged;
}

std::vector<std::string> sparse_layer_types(const Json& config, int64_t layers) {
  const int64_t step = integer_at(config, kSparseStepKey, 1);
  const Json dense = find_key(config, kDenseLayersKey) != nullptr ? config[kDenseLayersKey] : Json::array();
  if (!dense.is_array() || !std::ranges::all_of(dense, &Json::is_number_integer))
    refuse("{} must be a list of layers' numbers, not {}", kDenseLayersKey, dense.dump());
  std::vector<std::string> types;
  for (int64_t layer = 0; layer < layers; ++layer) {
    const bool is_dense = (layer + 1) % step != 0 || std::count(dense.begin(), dense.end(), layer) > 0;
    types.emplace_back(is_dense ? kDenseLayer : kSparseLayer);
  }
  return types;
}

// A value that a family names in its own way, which some releases of transformers also write under the usual
// name.
double under_either(const Json& config, const char* own, const char* usual, double fallback) {
  const double value = positive_at(config, own, positive_at(config, usual, fallback));
  if (value != positive_at(config, usual, value))
    refuse("{} and {} disagree; leave out the wrong one", own, usual);
  return value;
}

}  // namespace

ConfigKeys::ConfigKeys(Direction direction, Json& config, ModelArgs& args, int64_t trained_length)
    : direction_(direction),
      config_(config),
      args_(args),
      trained_length_(trained_length),
      has_source_(!config.empty()) {}

void ConfigKeys::size(const char* key, int64_t& value, int64_t fallback) {
  if (reads()) value = integer_at(config_, key, fallback);
  // A key that the source left out or null stays so, while that still means the same.
  if (!reads() && !(has_source_ && find_key(config_, key) == nullptr && value == fallback))
    config_[key] = value;
}

void ConfigKeys::size_or_null(const char* key, int64_t& value, int64_t fallback) {
  if (reads()) value = integer_at(config_, key, config_.contains(key) ? 0 : fallback);
  if (!reads()) config_[key] = value > 0 ? Json(value) : Json();
}

void ConfigKeys::number(const char* key, double& value, double fallback) {
  if (reads()) value = positive_at(config_, key, fallback);
  if (!reads()) config_[key] = value;
}

void ConfigKeys::flag(const char* key, bool& value, bool fallback) {
  if (reads()) value = flag_at(config_, key, fallback);
  if (!reads()) config_[key] = value;
}

void ConfigKeys::setting(const char* key, bool fallback) {
  flag(key, std::get<bool>(args_.settings.try_emplace(key, fallback).first->second), fallback);
}

void ConfigKeys::choice(const char* key, const std::string& fallback,
                        const std::vector<std::string>& choices) {
  if (!reads()) {
    config_[key] = args_.text(key);
    return;
  }
  const Json value = find_key(config_, key) != nullptr ? config_[key] : Json(fallback);
  if (!value.is_string() || std::ranges::count(choices, value.get<std::string>()) == 0)
    refuse("{} is {}, but only {} are supported", key, value.dump(), fmt::join(choices, ", "));
  args_.settings[key] = value.get<std::string>();
}

void ConfigKeys::only(const char* key, const std::vector<ModelSetting>& values) {
  if (!reads()) {
    config_.emplace(key, json_of(values.front()));
    return;
  }
  const Json* given = find_key(config_, key);
  if (given == nullptr ||
      std::ranges::any_of(values, [&](const ModelSetting& value) { return *given == json_of(value); }))
    return;
  refuse("{} is {}, but only {} is supported", key, given->dump(), json_of(values.front()).dump());
}

void ConfigKeys::unset(const char* key) {
  const Json* given = find_key(config_, key);
  if (reads() && given != nullptr && *given != false)
    refuse("{} is {}, which is not supported in a {} model", key, given->dump(), args_.family);
}

void ConfigKeys::dropout(const char* key, double fallback) {
  if (!reads() && !has_source_) config_[key] = 0.0;
  const Json rate = config_.value(key, Json(fallback));
  if (rate.is_number() && rate > 0) unapplied_.push_back(fmt::format("{} = {}", key, rate.dump()));
}

void ConfigKeys::alias(const char* key, const char* other) {
  if (reads() && find_key(config_, other) != nullptr) config_[key] = config_[other];
  config_.erase(other);
}

void ConfigKeys::rope(const RopeKeys& keys) { reads() ? read_rope(keys) : write_rope(keys); }

void ConfigKeys::read_rope(const RopeKeys& keys) {
  const Json rope = rope_settings(config_);
  const char* fraction_key = keys.fraction_key != nullptr ? keys.fraction_key : kFractionKey;
  args_.rope_theta =
      positive_at(rope, kThetaKey, under_either(config_, keys.theta_key, kThetaKey, keys.theta));
  args_.rope_fraction =
      positive_at(rope, kFractionKey, under_either(config_, fraction_key, kFractionKey, keys.fraction));
  if (args_.rope_fraction > 1 || (keys.fraction_key == nullptr && args_.rope_fraction != 1)) {
    refuse("{} is {}, but {} 1 is supported", fraction_key, args_.rope_fraction,
           keys.fraction_key != nullptr ? "at most" : "only");
  }
  args_.rope_scaling = read_scaling(rope, config_, context_at(config_, keys.context));
}

// In the spelling of transformers 4, which 5 reads as well. 4 would pass over rope_parameters in silence.
void ConfigKeys::write_rope(const RopeKeys& keys) {
  const std::optional<RopeScaling>& scaling = args_.rope_scaling;
  const int64_t given = context_at(config_, has_source_ ? keys.context : 0);
  int64_t context = std::max({trained_length_, given, int64_t{1}});
  // A source's own scaling is not meant for more than its own length.
  if (scaling && !read_scaling(rope_settings(config_), config_, context)) {
    context = std::max(context, static_cast<int64_t>(scaling->factor *
                                                     static_cast<double>(scaling->original_max_positions)));
  }
  config_[kContextKey] = context;
  config_.erase(kOriginalContextKey);

  Json rope = scaling ? json_of(*scaling) : Json();
  if (scaling || config_.contains("rope_scaling")) config_["rope_scaling"] = rope;
  rope.emplace("rope_type", "default");
  const auto write = [&](const char* own, const char* usual, double value) {
    config_[own] = value;
    if (config_.contains(usual)) config_[usual] = value;
    rope[usual] = value;
  };
  write(keys.theta_key, kThetaKey, args_.rope_theta);
  if (keys.fraction_key != nullptr) write(keys.fraction_key, kFractionKey, args_.rope_fraction);
  if (config_.contains("rope_parameters")) config_["rope_parameters"] = rope;
}

void ConfigKeys::switched_window(int64_t window_fallback) {
  bool slides = args_.sliding_window > 0;
  flag("use_sliding_window", slides, false);
  if (slides) size_or_null("sliding_window", args_.sliding_window, window_fallback);
}

void ConfigKeys::layer_windows(int64_t window_fallback, int64_t full_layers_fallback) {
  reads() ? read_layer_windows(window_fallback, full_layers_fallback) : write_layer_windows();
}

void ConfigKeys::read_layer_windows(int64_t window_fallback, int64_t full_layers_fallback) {
  switched_window(window_fallback);
  if (const Json* types = find_key(config_, "layer_types")) {
    if (!types->is_array() || std::ssize(*types) != args_.n_layers)
      refuse("layer_types must list each of the {} layers", args_.n_layers);
    for (const Json& type : *types) {
      if (type != kFullAttention && type != kSlidingAttention)
        refuse("layer_types has {}, which is not supported", type.dump());
      if (type == kSlidingAttention && args_.sliding_window == 0)
        refuse("layer_types has {}, but use_sliding_window and sliding_window give no window", type.dump());
      args_.layer_types.push_back(type);
    }
  } else {
    const int64_t full_layers = integer_at(config_, "max_window_layers", full_layers_fallback, 0);
    for (int64_t layer = 0; layer < std::min(args_.n_layers, kMostLayers); ++layer)
      args_.layer_types.emplace_back(layer < full_layers ? kFullAttention : kSlidingAttention);
  }
  simplify_layer_types(args_);
}

void ConfigKeys::write_layer_windows() {
  const bool slides = args_.sliding_window > 0;
  std::vector<std::string> types = args_.layer_types;
  types.resize(args_.n_layers, slides ? kSlidingAttention : kFullAttention);
  switched_window(0);
  if (slides || config_.contains("layer_types")) config_["layer_types"] = types;
  if (!slides) return;
  config_["max_window_layers"] = std::ranges::find(types, kSlidingAttention) - types.begin();
}

void ConfigKeys::experts(const char* count_key, int64_t count_fallback, int64_t per_token_fallback) {
  constexpr const char* kWeightKey = "router_aux_loss_coef";
  size(count_key, args_.n_experts, count_fallback);
  size("num_experts_per_tok", args_.experts_per_token, per_token_fallback);
  if (!reads() || config_.value(kWeightKey, Json()) != 0) number(kWeightKey, args_.aux_loss_coef, 0.001);
}

void ConfigKeys::dense_layers() {
  ModelArgs given = args_;
  given.layer_types = sparse_layer_types(config_, std::min(args_.n_layers, kMostLayers));
  simplify_layer_types(given);
  if (reads()) args_.layer_types = given.layer_types;
  if (args_.layer_types == given.layer_types) return;
  config_[kSparseStepKey] = 1;
  Json& dense = config_[kDenseLayersKey] = Json::array();
  for (int64_t layer = 0; layer < args_.n_layers; ++layer) {
    if (!args_.has_experts(layer)) dense.push_back(layer);
  }
}

void simplify_layer_types(ModelArgs& args) {
  std::vector<std::string>& types = args.layer_types;
  if (std::ranges::count(types, kDenseLayer) > 0) return;
  if (std::ranges::count(types, kSparseLayer) > 0) types.clear();
  if (!types.empty() && std::ranges::count(types, kSlidingAttention) == 0) args.sliding_window = 0;
  if (args.sliding_window == 0 || std::ranges::count(types, kFullAttention) == 0) types.clear();
}

}  // namespace titan
