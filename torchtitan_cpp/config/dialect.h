// Later releases of torchtitan compute other things from the same options. A file's keys show which it is
// for.
#pragma once

#include <string>
#include <vector>

#include "torchtitan_cpp/config/job_config.h"

namespace titan::options {

// Gives the options that were not given the defaults of that release.
void follow_dialect(JobConfig& config);

// What was followed, and what is not, for the log.
std::vector<std::string> describe_dialect(const JobConfig& config);

}  // namespace titan::options
