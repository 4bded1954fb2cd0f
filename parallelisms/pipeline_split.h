// Where the chain of units is cut into stages. The embedding is at position 0, block N at N + 1, and the head
// last.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "torchtitan_cpp/models/model_args.h"

namespace titan {

// What the config says about the stages.
struct SplitRequest {
  std::string option;             // that says it; empty if none does
  std::optional<int> stages;      // set with `option`
  std::vector<int> stage_starts;  // as in Pipeline; empty if they are ours to choose
};

// Refuses options that contradict each other or the model.
SplitRequest read_split_request(const JobConfig& config, const ModelArgs& model);

// Gives the busiest rank as little work as possible, and evens out each rank's stages. There must be no more
// stages than units.
std::vector<int> balance_stages(const JobConfig& config, const ModelArgs& model,
                                const std::vector<int>& rank_of_stage);

// "tok_embeddings, layers.0-3", for the units from `first` up to `end`
std::string describe_units(const ModelArgs& model, int first, int end);

}  // namespace titan
