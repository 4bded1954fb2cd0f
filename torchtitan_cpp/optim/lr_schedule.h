#pragma once

#include <cstdint>

#include "torchtitan_cpp/config/job_config.h"

namespace titan {

// The rate of step `step`, counted from 1: a warm-up, a plateau if lr_scheduler.decay_ratio leaves one, and a
// decay. It has no state, so a resumed run cannot get it wrong.
double learning_rate(const JobConfig& config, int64_t step);

}  // namespace titan
