// Spends a device's spare memory on speed: first on recomputing less, then on gathering and transposing
// weights once a step. None of these changes a bit of the result.
#pragma once

#include <functional>

#include "torchtitan_cpp/train/job_plan.h"

namespace titan {

struct MemoryNeeds {
  int64_t spare_bytes = 0;    // that are left on the device; negative if the plan does not fit
  int64_t surplus_bytes = 0;  // of those, what is left beyond a margin
  int64_t scratch_bytes = 0;  // of activations and buffers
};

MemoryNeeds memory_needs(const JobPlan& plan, const DeviceInfo& device);

// The needs of a job's ranks, of which these are two.
MemoryNeeds worst_of(const MemoryNeeds& a, const MemoryNeeds& b);

// Builds the ranks' plans for a config, and returns the worst of their needs. Ranks that all get the same
// answers all choose alike.
using PlanTrial = std::function<MemoryNeeds(const JobConfig&)>;

// Chooses `config.memory_use`, for devices of this compute capability. The last trial is of that choice,
// which is the leanest if none fits.
void fit_to_memory(JobConfig config, const ModelArgs& model, const ParallelDims& dims, int capability,
                   const PlanTrial& trial);

// What was chosen, for people: "12 of 32 blocks by operation", and "gathered weights" or "".
std::string describe_recomputation(const JobConfig& config, int64_t layers);
std::string describe_kept(const JobPlan& plan);

}  // namespace titan
