// LoRA, as a rewrite of a model's graphs: a frozen linear layer x W^T gains scale (x A^T) B^T.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "torchtitan_cpp/models/model.h"

namespace titan {

struct Lora {
  int64_t rank = 0;
  double alpha = 0;
  std::vector<std::string> targets;  // as in is_named_in(); empty for every linear layer of the blocks

  double scale() const { return alpha / static_cast<double>(rank); }

  bool operator==(const Lora&) const = default;
};

// Nothing for a rank of 0.
std::optional<Lora> lora_of(const JobConfig::Lora& options);

// The two factors that adapt a weight. Layers that Hugging Face stores as one tensor are one layer to PEFT,
// so they are adapted together, and share A.
struct Adapter {
  Parameter a;
  Parameter b;
};

// By the name of the weight.
std::map<std::string, Adapter> adapters_for(const std::vector<Parameter>& parameters, const Lora& lora);

// Each A and B once.
std::vector<Parameter> parameters_of(const std::map<std::string, Adapter>& adapters);

// Freezes the model, and adds the adapters.
void apply_lora(Model& model, const Lora& lora);

// The weights that can have an adapter.
std::vector<Parameter> adaptable_weights(const std::vector<Parameter>& parameters);

// The shortest names that choose just these weights, here and in PEFT. They are given by their own names.
std::vector<std::string> peft_targets(const std::vector<Parameter>& parameters,
                                      const std::set<std::string>& weights);

}  // namespace titan
