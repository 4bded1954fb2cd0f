#pragma once

#include <string>
#include <vector>

#include "tests/support/user_input.h"
#include "torchtitan_cpp/config/job_config.h"

namespace titan::testing {

// The config of a file named job.toml that holds `toml`, under `flags`.
inline JobConfig load(const std::string& toml, std::vector<std::string> flags = {}) {
  const TemporaryFolder folder;
  flags.push_back("--job.config_file=" + write_file(folder, "job.toml", toml));
  return load_job_config(flags);
}

inline JobConfig load_flags(const std::vector<std::string>& flags) { return load_job_config(flags); }

}  // namespace titan::testing
