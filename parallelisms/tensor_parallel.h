// Tensor parallelism with sequence parallelism. A plan places the weights and a few outputs; every
// collective, forward and backward, follows from the placements.
#pragma once

#include <map>
#include <string>

#include "torchtitan_cpp/models/model.h"

namespace titan {

struct ParallelStyle {
  Placement weight =
      Placement::kReplicate;  // as stored: a row per output feature, or per token of a vocabulary
  Placement output = Placement::kReplicate;
};

// Between modules, ranks hold different tokens.
inline constexpr ParallelStyle kSequenceParallel{Placement::kReplicate, Placement::kShardRows};
inline constexpr ParallelStyle kVocabularyParallel{Placement::kShardRows, Placement::kShardRows};
inline constexpr ParallelStyle kColwise{Placement::kShardRows, Placement::kShardCols};
inline constexpr ParallelStyle kColwiseThenGather{Placement::kShardRows, Placement::kReplicate};
inline constexpr ParallelStyle kRowwise{Placement::kShardCols, Placement::kShardRows};

// By module name within a unit.
using TensorParallelPlan = std::map<std::string, ParallelStyle>;

// The forward graph of one of `degree` ranks. A size that does not divide is padded with zero weights, whose
// gradients are zero.
Graph apply_tensor_parallel(const Graph& graph, const TensorParallelPlan& plan, int degree);

// Replaces the tables by those that such graphs read on rank `rank`.
void shard_tables_for_tensor_parallel(std::map<std::string, Table>& tables, const TensorParallelPlan& plan,
                                      int degree, int rank);

}  // namespace titan
