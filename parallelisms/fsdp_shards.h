// FSDP2's state: each parameter, its gradient and its optimizer state, sharded on dimension 0.
#pragma once

#include <optional>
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

// A weight that does not train has no gradient, and is held in the activations' type. The master and the
// gradient may be on the host.
struct ShardArrays {
  Array master;    // under the parameter's name
  Array gradient;  // in the master's type; empty if nothing is stored
  Array compute;   // in the type that is gathered; the master itself if it has that type
  bool trains = false;
  Array passes;  // of a bfloat16 gradient: a counter that all share, for the noise that rounds them
  Channel gather = Channel::kGather;  // as in ParameterShard
  Channel reduce = Channel::kReduce;

  bool has_plain_copy() const { return compute != master && !is_float8(compute.shape.dtype); }
};

// How the weights that train are kept.
struct ShardStorage {
  DType dtype = DType::kFloat32;
  bool offloads = false;
  bool stores_gradients = true;  // not if each is made in one pass, and used up at once
};

ShardStorage shard_storage(const JobConfig& config, const ParallelDims& dims, int64_t batch_size);

// The type in which gradients travel between data-parallel ranks.
DType reduce_dtype(const JobConfig& config);

// By shard. Without `storage`, none trains.
std::vector<ShardArrays> allocate_shards(const ParallelModel& model,
                                         const std::optional<ShardStorage>& storage, StateLayout& state);

// Refreshes the `compute` arrays from their masters, but for those in float8.
void emit_mixed_precision_casts(const std::vector<ShardArrays>& arrays, ProgramBuilder& builder);

}  // namespace titan
