// FSDP2's state: each parameter, its gradient and its optimizer state, sharded on dimension 0.
#pragma once

#include <vector>

#include "parallelisms/device_mesh.h"
#include "parallelisms/parallel_model.h"
#include "torchtitan_cpp/runtime/program_builder.h"

namespace titan {

// Fills in `unit.shards`, adding to `shards` the parameters that no earlier unit had.
void shard_parameters(const Model& model, const DeviceMesh& mesh, const ParallelDims& dims,
                      ParallelUnit& unit, std::vector<ParameterShard>& shards);

// Sets ParameterShard::is_copy, once the model has all its units.
void mark_copies(ParallelModel& model, const DeviceMesh& mesh);

// A weight that does not train has no gradient, and is held in the activations' type instead of float32.
struct ShardArrays {
  Array master;    // under the parameter's name
  Array gradient;  // float32
  Array compute;   // in the type that is gathered; the master itself if it has that type

  bool trains() const { return gradient.region.bytes > 0; }
};

// The type in which gradients travel between data-parallel ranks.
DType reduce_dtype(const JobConfig& config);

// By shard.
std::vector<ShardArrays> allocate_shards(const ParallelModel& model, bool trains, StateLayout& state);

// Refreshes the bfloat16 `compute` arrays from their masters.
void emit_mixed_precision_casts(const std::vector<ShardArrays>& arrays, ProgramBuilder& builder);

}  // namespace titan
