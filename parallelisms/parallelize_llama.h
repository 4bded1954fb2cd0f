// Applies every technique to a model of any family, from outside the model.
#pragma once

#include "parallelisms/device_mesh.h"
#include "parallelisms/parallel_model.h"

namespace titan {

struct PassOptions {
  bool split_backward = false;     // weight gradients are a phase of their own
  bool any_float8_layout = false;  // as in Float8Lowering
};

// In order: context, tensor and expert parallelism, differentiation, float8, matmuls' epilogues,
// recomputation, async TP, fusion; then FSDP's shards. A model that does not train gets its forward pass
// alone, which reads delayed float8 scaling's history and adds nothing to it.
ParallelModel parallelize_llama(const Model& model, const DeviceMesh& mesh, const ParallelDims& parallel_dims,
                                const JobConfig& job_config, PassOptions options = {});

// Whether FSDP's shards are cast to float8 once a step, and reach the graphs in that type.
bool has_float8_shards(const JobConfig& config, const ParallelDims& dims);

// training.compile, which async TP also turns on.
bool is_compiled(const JobConfig& config, const ParallelDims& dims);

// Whether compilation also generates code, or only runs the passes.
bool generates_kernels(const JobConfig& config, const ParallelDims& dims);

}  // namespace titan
