#include "torchtitan_cpp/checkpoint/hf_configs.h"

#include <algorithm>

#include "torchtitan_cpp/base/json.h"

namespace titan {
namespace {

void set_shape(Json& config, const LlamaArgs& model) {
  config["architectures"] = Json::array({"LlamaForCausalLM"});
  config["model_type"] = "llama";
  config.emplace("hidden_act", "silu");
  config.erase("auto_map");  // it names code that is not exported
  config["hidden_size"] = model.dim;
  config["intermediate_size"] = model.ffn_dim;
  config["num_hidden_layers"] = model.n_layers;
  config["num_attention_heads"] = model.n_heads;
  config["num_key_value_heads"] = model.n_kv_heads;
  config["head_dim"] = model.head_dim;
  config["vocab_size"] = model.vocab_size;
  config["rms_norm_eps"] = model.norm_eps;
  config["tie_word_embeddings"] = model.tie_embeddings;
}

// In the spelling of transformers 4, which 5 reads as well. 4 would pass over rope_parameters in silence.
void set_rope(Json& config, const LlamaArgs& model) {
  Json rope;
  if (const std::optional<RopeScaling>& scaling = model.rope_scaling) {
    rope["rope_type"] = "llama3";
    rope["factor"] = scaling->factor;
    rope["low_freq_factor"] = scaling->low_freq_factor;
    rope["high_freq_factor"] = scaling->high_freq_factor;
    rope["original_max_position_embeddings"] = scaling->original_max_positions;
  }
  config["rope_theta"] = model.rope_theta;
  if (!rope.is_null() || config.contains("rope_scaling")) config["rope_scaling"] = rope;
  if (!config.contains("rope_parameters")) return;
  rope.emplace("rope_type", "default");
  rope["rope_theta"] = model.rope_theta;
  config["rope_parameters"] = rope;
}

int64_t context_length(const Json& source, const SavedModel& model,
                       const std::optional<RopeScaling>& scaling) {
  constexpr int64_t kTransformersDefault = 2048;
  const Json given = source.value("max_position_embeddings", Json(source.empty() ? 0 : kTransformersDefault));
  const int64_t length = std::max(model.longest_seq_len, given.is_number() ? given.get<int64_t>() : 0);
  // A source's own scaling is not meant for more than its own length.
  if (!scaling || source.dump().find("\"llama3\"") != std::string::npos) return length;
  return std::max(
      length, static_cast<int64_t>(scaling->factor * static_cast<double>(scaling->original_max_positions)));
}

// Training has taught the model to end a document with `eos`.
void add_stop_id(Json& config, int32_t eos) {
  Json& stops = config["eos_token_id"];
  if (stops.is_null()) stops = eos;
  if (std::count(stops.begin(), stops.end(), eos) > 0) return;
  if (!stops.is_array()) stops = Json::array({stops});
  stops.push_back(eos);
}

}  // namespace

SourceFiles hugging_face_configs(const SavedModel& model, const Tokenizer* tokenizer,
                                 const std::string& dtype) {
  const SourceFiles& sources = model.source_files;
  const LlamaArgs args = model.args.value_or(LlamaArgs());
  Json config = sources.contains(kModelConfigFile)
                    ? parse_json_object(sources.at(kModelConfigFile), kModelConfigFile)
                    : Json::object();
  config["max_position_embeddings"] = context_length(config, model, args.rope_scaling);
  set_shape(config, args);
  set_rope(config, args);
  config["torch_dtype"] = dtype;
  if (config.contains("dtype")) config["dtype"] = dtype;
  // Left out, they would be Llama 2's.
  config.emplace("bos_token_id",
                 tokenizer != nullptr && tokenizer->bos() != kNoToken ? Json(tokenizer->bos()) : Json());
  config.emplace("eos_token_id", Json());
  if (tokenizer != nullptr) add_stop_id(config, tokenizer->eos());

  SourceFiles files = {{kModelConfigFile, format_json(config)}};
  if (!sources.contains(kGenerationConfigFile)) return files;
  Json generation = parse_json_object(sources.at(kGenerationConfigFile), kGenerationConfigFile);
  generation.emplace("eos_token_id", config.at("eos_token_id"));
  if (tokenizer != nullptr) add_stop_id(generation, tokenizer->eos());
  files[kGenerationConfigFile] = format_json(generation);
  return files;
}

}  // namespace titan
