// Finds the fastest layouts that fit.
#pragma once

#include <string>
#include <vector>

#include "torchtitan_cpp/plan/forecast.h"

namespace titan {

struct FoundLayout {
  Forecast forecast;               // it fits, and is verified
  std::vector<std::string> flags;  // to add to the job's own
};

struct SearchResult {
  int64_t global_batch = 0;
  size_t listed = 0;                 // valid layouts, which were costed roughly
  size_t planned = 0;                // those whose programs were then built and simulated
  std::vector<FoundLayout> layouts;  // fastest first
};

// Keeps the model, the sequence length, the precision and the global batch. Its effort is counted in work,
// not in time, so the result is the same on any machine.
SearchResult search_layouts(const JobConfig& config, const ModelArgs& model, const Cluster& cluster,
                            size_t wanted);

}  // namespace titan
