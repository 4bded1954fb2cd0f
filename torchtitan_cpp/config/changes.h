// How a job's options differ from those with which its run was saved.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "torchtitan_cpp/config/job_config.h"

namespace titan {

struct OptionChange {
  enum class Effect : uint8_t {
    kNone,      // the losses stay the same, up to rounding
    kIndirect,  // it names the model, the tokenizer or the data, so only those can tell
    kCurve,
  };

  std::string option;
  std::string from;  // as TOML writes it
  std::string to;
  Effect effect;
};

// The batch sizes count as kNone: only their product with the mesh matters.
std::vector<OptionChange> changed_options(const JobConfig& saved, const JobConfig& now);

// A default may depend on the release, on the file's spelling or on other options, and must not move under a
// run. Gives each such option that `config` does not give the value that it has in `saved`.
void keep_saved_defaults(JobConfig& config, const JobConfig& saved);

}  // namespace titan
