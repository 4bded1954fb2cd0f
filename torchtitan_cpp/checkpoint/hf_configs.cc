#include "torchtitan_cpp/checkpoint/hf_configs.h"

#include <algorithm>

#include "torchtitan_cpp/base/json.h"
#include "torchtitan_cpp/models/hf_config.h"

namespace titan {
namespace {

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
  const std::string source = sources.contains(kModelConfigFile) ? sources.at(kModelConfigFile) : "{}";
  Json config = Json::parse(write_hf_config(model.args.value(), source, model.longest_seq_len));
  config["torch_dtype"] = dtype;
  if (config.contains("dtype")) config["dtype"] = dtype;
  // Left out, they would be those of the family's first model.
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
