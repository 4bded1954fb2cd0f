// Adapters in the folders of the peft library.
#pragma once

#include <string>

#include "torchtitan_cpp/checkpoint/saved_weights.h"

namespace titan {

inline constexpr const char* kAdapterWeightsFile = "adapter_model.safetensors";

// Refuses an adapter of another model, and any setting that makes it more than plain LoRA.
Lora read_peft_lora(const std::string& folder, const ModelArgs& args);

// For the parameters of those adapters.
WeightSource peft_weights(const std::string& folder, const ModelArgs& args, const Lora& lora);

// The adapter_config.json of a checkpoint that has adapters.
std::string peft_config(const CheckpointIndex& index);

}  // namespace titan
