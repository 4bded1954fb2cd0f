// Tensor parallelism with sequence parallelism. The model declares where its weights and its modules' results
// lie; every collective, forward and backward, follows from those placements.
#pragma once

#include <map>
#include <string>

#include "torchtitan_cpp/models/model.h"

namespace titan {

struct TensorParallel {
  int degree = 1;
  bool splits_loss = true;  // or else the logits are gathered
};

// The forward graph of one rank, from `graph`, which is the unit's. A size that does not divide is padded
// with zero weights, whose gradients are zero.
Graph apply_tensor_parallel(const Graph& graph, const Model& model, const Unit& unit, TensorParallel options);

// Replaces the tables by those that such graphs read on rank `rank`.
void shard_tables_for_tensor_parallel(std::map<std::string, Table>& tables, TensorParallel options, int rank);

}  // namespace titan
