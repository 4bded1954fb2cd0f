// Applies every technique to a Llama, from outside the model.
#pragma once

#include "parallelisms/device_mesh.h"
#include "parallelisms/parallel_model.h"

namespace titan {

// In order: context and tensor parallelism, differentiation, float8, recomputation, async TP, fusion; then
// FSDP's shards. `split_backward` makes weight gradients a phase of their own.
ParallelModel parallelize_llama(const Model& model, const DeviceMesh& mesh, const ParallelDims& parallel_dims,
                                const JobConfig& job_config, bool split_backward = false);

// The forward pass alone, of the same model at other sizes. It reads the shards of `trained`, and delayed
// float8 scaling's history, to which it adds nothing.
ParallelModel parallelize_llama_forward(const Model& model, const DeviceMesh& mesh,
                                        const ParallelDims& parallel_dims, const JobConfig& job_config,
                                        const ParallelModel& trained);

// training.compile, which async TP also turns on.
bool is_compiled(const JobConfig& config, const ParallelDims& dims);

// Whether compilation also generates code, or only runs the passes.
bool generates_kernels(const JobConfig& config, const ParallelDims& dims);

}  // namespace titan
