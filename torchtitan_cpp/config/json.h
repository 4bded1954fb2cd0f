#pragma once

#include <string>

#include "torchtitan_cpp/config/job_config.h"

namespace titan {

// Every option under its canonical name, with an object for each section. An unset option is null, and
// infinity is "inf".
std::string to_json(const JobConfig& config);

}  // namespace titan
