// Expert parallelism: each rank holds some of a layer's experts, and tokens travel to theirs and back.
//
// Sizes are fixed before the routing is known. An all-gather gives every rank all tokens, and room for the
// case that they all choose its experts. An all-to-all sends a token only to the ranks of its experts, once
// to each, and has room for some multiple of an even load. What does not fit is counted, and the step must
// then run again with unlimited capacity, which adds the same terms in the same order.
#pragma once

#include <limits>

#include "torchtitan_cpp/config/job_config.h"
#include "torchtitan_cpp/models/model.h"

namespace titan {

// A kStatistic: how often a token found no room.
inline constexpr const char* kOverflow = "overflow";

struct ExpertParallel {
  static constexpr double kUnlimited = std::numeric_limits<double>::infinity();

  int degree = 1;
  bool all_to_all = false;
  double capacity = kUnlimited;  // over an even load
  int64_t alignment = 1;         // of each expert's rows

  bool may_overflow() const { return capacity != kUnlimited; }
};

// The job's, for a model that trains or one that does not.
ExpertParallel choose_expert_parallel(const JobConfig& config, const Model& model);

// "an all-gather", and so on
std::string describe(const ExpertParallel& options);

// The forward graph of a rank, from one in which it has every expert. Adds to `tables` those that it reads.
Graph apply_expert_parallel(const Graph& graph, const ExpertParallel& options, int rank,
                            std::map<std::string, Table>& tables);

// Orders the nodes by how many exchanges they wait for. So both halves of the tokens set out before either is
// multiplied, and both are multiplied before either is awaited back.
void overlap_expert_exchanges(Graph& graph);

}  // namespace titan
