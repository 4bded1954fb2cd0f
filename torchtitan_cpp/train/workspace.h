// The memory that kernels and libraries need for themselves, found without a GPU or a compiler.
#pragma once

#include "torchtitan_cpp/train/job_plan.h"

namespace titan {

// All kernels share one area, as large as the greediest needs.
struct Workspace {
  int64_t own_bytes = 0;      // for our own kernels
  int64_t library_bytes = 0;  // an estimate of how much more the calls of cuBLASLt and cuDNN need
};

Workspace cuda_workspace_of(const JobPlan& plan, const DeviceInfo& gpu);

// An estimate of the buffers that NCCL allocates during the first step. 0 on a CPU.
int64_t communicator_bytes(const JobPlan& plan);
int64_t all_to_all_bytes(
    const JobPlan& plan);  // of those, for links to every peer with all of NCCL's channels

// The same for communicators of these numbers of ranks, and for the peers of a pipeline's transfers.
int64_t communicator_bytes(std::span<const int> sizes, int64_t neighbours);

}  // namespace titan
