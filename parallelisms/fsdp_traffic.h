// When FSDP2 gathers weights and reduces gradients, for any order in which units run.
//
// An example, with the embedding E, the blocks A and B and the head H, prefetching and keep_last_block. A row
// is a call, with what is issued around it:
//
//   before           call         after
//   gather E, A      E forward
//   gather B         A forward
//   gather H         B forward
//   gather A         H both       reduce-scatter H
//                    B backward   take H's result, reduce-scatter B
//                    A backward   take B's result, reduce-scatter A
//                    E backward   take A's result, reduce-scatter E
//
// The weights have five residencies: E, A, B, H and A again. B's lasts across the head, and E's backward pass
// reads no weights. Each gather runs beside the call in its row, and each reduce-scatter beside the next one.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "parallelisms/gradient_store.h"
#include "torchtitan_cpp/runtime/unit_template.h"

namespace titan {

// One phase of one unit on one microbatch.
struct UnitCall {
  const ParallelUnit* unit = nullptr;
  Phase phase = Phase::kForward;
  int microbatch = 0;
  bool reads_weights = false;
  bool writes_gradients = false;
  bool has_tasks = false;
};

// What is kept lasts for the whole step, however many rounds it has.
struct FsdpPolicy {
  bool prefetch = true;
  bool keep_weights = false;
  // From its forward pass to its backward pass, when only the head lies between.
  bool keep_last_block = false;
  bool keep_gradients = false;
  bool keep_embedding_gradient = false;
  DType reduce_dtype = DType::kFloat32;

  bool keeps_gradients_of(const ParallelUnit& unit) const {
    return keep_gradients || (keep_embedding_gradient && unit.kind == UnitKind::kEmbedding);
  }
};

// A step is one or more rounds of microbatches, each a program.
struct Round {
  bool first = true;  // the gradients start here
  bool last = true;   // and replicas add theirs up here
  // Where what is kept passes from round to round. Null if a step has one round.
  StateLayout* persistent = nullptr;
};

// The calls over which a unit keeps whole weights, or whole gradients, in one buffer.
struct Residency {
  const ParallelUnit* unit = nullptr;
  size_t first_call = 0;
  size_t last_call = 0;
  std::map<int, Array> arrays;  // by shard; padded to whole shards
};

// One all-gather per residency and channel, straight into the arrays that the graphs read. Each is issued a
// residency ahead.
class WeightGatherer {
 public:
  WeightGatherer(std::span<const UnitCall> calls, const std::vector<ShardArrays>& shards,
                 const FsdpPolicy& policy, Round round, ProgramBuilder& builder);

  void before_call(size_t call);
  Region weight(int shard, const Matrix& shape) const;  // for that call

  // Likewise. It is made when the step first asks for it, and kept.
  Region transposed_weight(int shard, const Matrix& shape);

 private:
  void gather(Residency& residency);

  const std::vector<ShardArrays>& shards_;
  Round round_;
  ProgramBuilder& builder_;
  FsdpPolicy policy_;
  std::map<int, Region> transposes_;  // by shard
  std::vector<Residency> residencies_;
  std::vector<int> residency_of_;  // by call
  int current_ = -1;
  int gathered_ = 0;
};

// One reduce-scatter per residency, which runs behind the next unit's backward pass. In the last round, one
// all-reduce per unit across the replicas. It then finishes the gradients, but for those that `awaits_more`.
class GradientReducer {
 public:
  GradientReducer(std::span<const UnitCall> calls, const std::vector<ShardArrays>& shards,
                  std::vector<bool> awaits_more, const FsdpPolicy& policy, Round round, GradientStore& store,
                  ProgramBuilder& builder);

  void before_call(size_t call);
  Binding gradient(int shard, const Matrix& shape);  // for that call, which must then write it
  void after_call(size_t call);
  void finish();

 private:
  // A collective's result, which is still to reach the gradient's shard.
  struct Term {
    Array gradient;
    Array value;
    bool replaces;  // or is added
  };
  struct InFlight {
    const Residency* residency;
    bool is_reduce_scatter;  // or the replicas' all-reduce
    std::vector<Region> inputs;
    std::vector<Term> terms;
  };

  StateLayout* persistent_state_of(const Residency& residency) const;
  Array to_send(const Array& gradient);
  void reduce_scatter(const Residency& residency);
  void complete();
  void reduce_replicas(const Residency& residency);
  void release(const Residency& residency);

  std::span<const UnitCall> calls_;
  const std::vector<ShardArrays>& shards_;
  std::vector<bool> awaits_more_;  // by shard
  Round round_;
  GradientStore& store_;
  ProgramBuilder& builder_;
  FsdpPolicy policy_;
  bool sharded_;  // some gradients are
  std::vector<Residency> residencies_;
  std::vector<int> residency_of_;  // by call
  int current_ = -1;
  std::vector<size_t> final_call_;  // by shard
  std::vector<InFlight> in_flight_;
};

}  // namespace titan
