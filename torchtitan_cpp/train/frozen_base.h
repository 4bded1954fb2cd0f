// A run with frozen weights saves only what it trains, and records the model that holds the rest.
#pragma once

#include <optional>
#include <string>

#include "torchtitan_cpp/train/find_start.h"
#include "torchtitan_cpp/train/job_plan.h"

namespace titan {

// That model, for the job's checkpoints. Refuses one that differs from what the starting checkpoint recorded,
// and a job that would go on with a run but train other weights. `initial` is the located
// checkpoint.initial_load_path. Collective.
std::optional<BaseModel> settle_base(const Start& start, const JobPlan& plan, const std::string& initial,
                                     ProcessGroup& world);

}  // namespace titan
