// When FSDP2 gathers weights and reduces gradients, for any order in which units run.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "parallelisms/fsdp_shards.h"
#include "torchtitan_cpp/runtime/unit_template.h"

namespace titan {

// One phase of one unit on one microbatch.
struct UnitCall {
  const ParallelUnit* unit = nullptr;
  Phase phase = Phase::kForward;
  int microbatch = 0;
  bool reads_weights = false;
  bool writes_gradients = false;
};

struct FsdpPolicy {
  bool prefetch = true;
  bool keep_weights = false;  // gathered once per program
  bool keep_last_block =
      false;                    // from its forward pass to its backward pass, when only the head lies between
  bool keep_gradients = false;  // reduced once per program
};

// A step is one or more rounds of microbatches, each a program.
struct Round {
  bool first = true;  // the gradients start here
  bool last = true;   // and replicas add theirs up here
  // Unless null, whole weights and gradients lie here and pass from round to round, so that a step gathers
  // and reduces them once. Needs a policy that keeps both.
  StateLayout* carried = nullptr;
};

// The calls over which a unit keeps whole weights, or whole gradients, in one buffer.
struct Residency {
  const ParallelUnit* unit = nullptr;
  size_t first_call = 0;
  size_t last_call = 0;
  std::map<int, Array> arrays;  // by shard; padded to whole shards
};

// One all-gather per residency, straight into the arrays that the graphs read. Each is issued a residency
// ahead.
class WeightGatherer {
 public:
  WeightGatherer(std::span<const UnitCall> calls, const std::vector<ShardArrays>& shards,
                 const FsdpPolicy& policy, Round round, ProgramBuilder& builder);

  void before_call(size_t call);
  Region weight(int shard, const Matrix& shape) const;  // for that call

 private:
  void gather(Residency& residency);

  const std::vector<ShardArrays>& shards_;
  Round round_;
  ProgramBuilder& builder_;
  bool prefetch_;
  std::vector<Residency> residencies_;
  std::vector<int> residency_of_;  // by call
  int current_ = -1;
  int gathered_ = 0;
};

// One reduce-scatter per residency, which runs behind the next unit's backward pass. In the last round, one
// all-reduce per unit across the replicas.
class GradientReducer {
 public:
  GradientReducer(std::span<const UnitCall> calls, const std::vector<ShardArrays>& shards,
                  const FsdpPolicy& policy, Round round, ProgramBuilder& builder);

  void before_call(size_t call);
  Binding gradient(int shard, const Matrix& shape);  // for that call, which must then write it
  void after_call(size_t call);
  void finish();

 private:
  // A reduce-scatter under way.
  struct InFlight {
    const Residency* residency;
    std::map<int, Array> terms;  // by shard, results still to be added to the gradient
  };

  void reduce_scatter(const Residency& residency);
  void complete();
  void reduce_replicas(const Residency& residency);

  std::span<const UnitCall> calls_;
  const std::vector<ShardArrays>& shards_;
  Round round_;
  ProgramBuilder& builder_;
  bool sharded_;
  std::vector<Residency> residencies_;
  std::vector<int> residency_of_;  // by call
  int current_ = -1;
  std::vector<bool> started_;       // by shard: its gradient holds part of this step's sum
  std::vector<size_t> final_call_;  // by shard
  std::vector<InFlight> in_flight_;
};

}  // namespace titan
