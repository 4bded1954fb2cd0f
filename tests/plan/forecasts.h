#pragma once

#include <iterator>
#include <sstream>

#include "torchtitan_cpp/plan/forecast.h"

namespace titan::testing {

inline JobConfig config_of(const std::string& flags, const std::vector<std::string>& more = {}) {
  std::istringstream text(flags);
  std::vector<std::string> words(std::istream_iterator<std::string>(text), {});
  words.insert(words.end(), more.begin(), more.end());
  return load_job_config(words);
}

inline Forecast forecast_of(const JobConfig& config, const Cluster& cluster) {
  return forecast_job(config, planned_model_args(config), cluster);
}

inline Cluster h100s(int ranks) { return resolve_cluster({}, ranks, 8); }

}  // namespace titan::testing
