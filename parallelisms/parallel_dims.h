// The sizes of the mesh.
#pragma once

#include <string>

#include "torchtitan_cpp/config/job_config.h"
#include "torchtitan_cpp/models/model_args.h"

namespace titan {

struct ParallelDims {
  int pp = 1;
  int dp_replicate = 1;
  int dp_shard = 1;
  int cp = 1;
  int tp = 1;
  int ep = 0;  // 0 for a model without experts; it divides expert_ranks()

  int world_size() const { return pp * dp() * cp * tp; }
  int dp() const { return dp_replicate * dp_shard; }  // the ranks that take different samples
  int shards() const { return dp_shard * cp; }        // the ranks that share one copy of a weight
  // The ranks that share one copy of the experts, and those of them that shard the same ones.
  int expert_ranks() const { return shards() * tp; }
  int expert_shards() const { return ep > 0 ? expert_ranks() / ep : 1; }
  // Whether the experts' shards lie on other ranks than the shards of the other weights.
  bool shards_experts_apart() const { return ep > 1 || (ep == 1 && tp > 1); }
  bool gathers_weights() const { return shards() > 1 || expert_shards() > 1; }
};

// "pp=1 dp_replicate=1 dp_shard=8 cp=1 tp=1", and with experts "ep=1"
std::string describe(const ParallelDims& dims);

// Why the layout cannot work; empty if it can.
std::string find_layout_fault(const ParallelDims& dims, const JobConfig& config, const ModelArgs& model);

// Refuses a layout that cannot run this model, with the numbers and the nearest layouts that can.
ParallelDims resolve_parallel_dims(const JobConfig& config, const ModelArgs& model, int world_size);

}  // namespace titan
