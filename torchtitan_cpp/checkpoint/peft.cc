#include "torchtitan_cpp/checkpoint/peft.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <set>

#include "torchtitan_cpp/base/json.h"
#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/checkpoint/hf_weights.h"
#include "torchtitan_cpp/checkpoint/hub_models.h"
#include "torchtitan_cpp/checkpoint/saved_model.h"

namespace titan {
namespace {

std::string adapter_file(const std::string& folder) {
  const std::string pickled = folder + "/adapter_model.bin";
  const std::string usual = fmt::format("{}/{}", folder, kAdapterWeightsFile);
  return !std::filesystem::exists(usual) && std::filesystem::exists(pickled) ? pickled : usual;
}

// A key that is not listed here must be off, so a later feature of peft cannot pass unseen.
void refuse_other_methods(const Json& config, const std::string& path) {
  static const std::set<std::string> harmless = {"auto_mapping",
                                                 "base_model_name_or_path",
                                                 "exclude_modules",
                                                 "fan_in_fan_out",
                                                 "inference_mode",
                                                 "layers_pattern",
                                                 "layers_to_transform",
                                                 "lora_alpha",
                                                 "lora_dropout",
                                                 "megatron_core",
                                                 "peft_version",
                                                 "qalora_group_size",
                                                 "r",
                                                 "revision",
                                                 "target_modules",
                                                 "task_type",
                                                 "use_rslora",
                                                 "eva_config",
                                                 "ensure_weight_tying"};
  for (const auto& [key, value] : config.items()) {
    // The other ways to initialise change the base model's weights.
    const bool is_usual = (key == "peft_type" && value == "LORA") || (key == "bias" && value == "none") ||
                          (key == "init_lora_weights" &&
                           (value == true || value == "gaussian" || value == "eva" || value == "orthogonal"));
    if (harmless.contains(key) || is_usual || value.empty() || value == false) continue;
    refuse("{} has {} = {:.60}, but only plain LoRA can be loaded", path, key, value.dump());
  }
}

}  // namespace

Lora read_peft_lora(const std::string& folder, const ModelArgs& args) {
  const std::string path = fmt::format("{}/{}", folder, kAdapterConfigFile);
  if (!std::filesystem::exists(path)) refuse("lora.adapter_path: there is no {}; name a PEFT folder", path);
  const Json config = parse_json_object(read_small_file(path), path);
  refuse_other_methods(config, path);
  const Json rank = config.value("r", Json(8));
  const Json alpha = config.value("lora_alpha", Json(8));
  if (!rank.is_number_integer() || rank < 1 || rank > INT32_MAX || !alpha.is_number() || alpha <= 0)
    refuse("{} must have a positive r and lora_alpha", path);
  Lora lora{rank, alpha};
  if (config.value("use_rslora", Json()) == true) lora.alpha *= std::sqrt(static_cast<double>(lora.rank));
  if (config.value("lora_dropout", Json()) > 0)
    log_warning("{} asks for lora_dropout, which is not applied", path);

  // The tensors say which layers are adapted, however the config chose them.
  const TensorFile file(adapter_file(folder));
  const std::vector<Parameter> parameters = build_model(args, {}).parameters;
  std::set<std::string> adapted;
  for (const auto& [weight, adapter] : adapters_for(parameters, lora)) {
    if (file.tensors().contains(adapter.a.hf.name)) adapted.insert(weight);
  }
  if (adapted.empty())
    refuse("{} adapts no linear layer of the blocks of a {} model", file.path(), args.family);
  lora.targets = peft_targets(parameters, adapted);
  peft_weights(folder, args, lora);  // for its refusals
  return lora;
}

WeightSource peft_weights(const std::string& folder, const ModelArgs& args, const Lora& lora) {
  const std::vector<Parameter> adapters = parameters_of(adapters_for(build_model(args, {}).parameters, lora));
  return std::bind_front(&HfWeights::read, std::make_shared<const HfWeights>(adapter_file(folder), adapters));
}

std::string peft_config(const CheckpointIndex& index) {
  const Lora lora = index.lora.value_or(Lora());
  const BaseModel base = index.base.value_or(BaseModel());
  const std::vector<Parameter> parameters = build_model(index.model, {}).parameters;
  std::set<std::string> adapted;
  for (const auto& [weight, adapter] : adapters_for(parameters, lora)) adapted.insert(weight);
  const auto is_transposed = [](const Parameter& each) { return each.hf.packing.transposed; };
  const bool is_whole = lora.alpha == std::floor(lora.alpha) && lora.alpha < INT32_MAX;
  return format_json(
      {{"peft_type", "LORA"},
       {"task_type", "CAUSAL_LM"},
       {"base_model_name_or_path",
        base.path.find("/snapshots/") != std::string::npos && is_hub_id(base.name) ? base.name : base.path},
       {"r", lora.rank},
       {"lora_alpha", is_whole ? Json(static_cast<int64_t>(lora.alpha)) : Json(lora.alpha)},
       {"lora_dropout", 0.0},
       {"target_modules", peft_targets(parameters, adapted)},
       {"fan_in_fan_out", std::ranges::any_of(parameters, is_transposed)},
       {"bias", "none"},
       {"inference_mode", true}});
}

}  // namespace titan
