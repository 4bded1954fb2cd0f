// What to tell someone whose job does not fit.
#pragma once

#include <string>

#include "torchtitan_cpp/plan/search.h"

namespace titan {

// The fastest layout that fits, or else the following.
std::string suggest_layout(const JobConfig& config, const ModelArgs& model, const Cluster& cluster);

// For a search that found nothing. Lists the options with which the job would fit, the fastest first.
std::string explain_no_layout(const SearchResult& result, const JobConfig& config, const ModelArgs& model,
                              const Cluster& cluster);

}  // namespace titan
