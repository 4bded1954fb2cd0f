// Spends a device's spare memory on speed: first on recomputing less, then on gathering and transposing
// weights once a step. None of these changes a bit of the result.
#pragma once

#include <functional>

#include "torchtitan_cpp/train/job_plan.h"

namespace titan {

struct MemoryNeeds {
  int64_t spare_bytes = 0;    // that are left, on the device or the host; negative if the plan does not fit
  int64_t surplus_bytes = 0;  // of those, what is left beyond a margin
  int64_t scratch_bytes = 0;  // of activations and buffers
};

MemoryNeeds memory_needs(const JobPlan& plan, const DeviceInfo& device);

// What a job that offloads takes of the host's memory, with the copy that an async checkpoint makes.
int64_t pinned_bytes(const JobPlan& plan);

// The kernels' workspace is known only once they are prepared, so Engine asks again then.
void refuse_unless_fits(const JobPlan& plan, const DeviceInfo& device, int64_t workspace_bytes = 0);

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
