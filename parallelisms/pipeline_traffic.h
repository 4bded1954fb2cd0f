// When activations and their gradients travel between pipeline ranks, and where they lie.
#pragma once

#include <map>
#include <vector>

#include "parallelisms/parallel_model.h"
#include "parallelisms/pipeline_llama.h"
#include "torchtitan_cpp/runtime/program_builder.h"

namespace titan {

// The activation that enters the unit at `position`, or its gradient.
struct Boundary {
  int position = 0;
  int microbatch = 0;
  bool is_gradient = false;

  auto operator<=>(const Boundary&) const = default;
};

// Both ends issue their transfers in the order of the ticks at which the data appears. So all ranks follow
// one order and none can wait for another in a circle; and on the pipeline's stream no transfer queues behind
// one that is not ready.
//
// NCCL starts a device's calls in the host's order, so a transfer that queues also holds up the collectives
// after it. That is why a receive is issued only just before the unit during which its data appears, and why
// neighbours share a group.
class PipelineTraffic {
 public:
  PipelineTraffic(const Pipeline& pipeline, int pp_rank, const ParallelModel& model, ProgramBuilder& builder);

  // The caller may move it, once it has arrived.
  Region& buffer(const Boundary& boundary);

  // Receives the action's input, and keeps the buffers of nearby transfers apart from the action's memory, or
  // one would wait for the other.
  void before_action(const TimedAction& timed, int64_t next_action_start);
  void after_action();

  // Issues, as one group, what is left of the transfers before this tick.
  void exchange_before(int64_t tick);

 private:
  struct Transfer {
    Boundary boundary;
    int peer = 0;
    bool send = false;
    int stage = 0;  // that needs it
  };

  Matrix hidden_;
  ProgramBuilder& builder_;
  std::multimap<int64_t, Transfer> pending_;  // by tick
  std::map<Boundary, Region> buffers_;
  std::vector<Region> sent_;  // since the last action ended
};

}  // namespace titan
