// When activations and their gradients travel between pipeline ranks, and where they lie.
#pragma once

#include <map>
#include <vector>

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

// Both ends issue a transfer at the tick at which its action ends, in one group with their others of that
// tick. So all ranks follow one order, and none can wait for another in a circle. It is also the order in
// which the results appear, so on the pipeline's stream no transfer queues behind one that is not ready.
class PipelineTraffic {
 public:
  PipelineTraffic(const Pipeline& pipeline, int pp_rank, const Matrix& hidden, ProgramBuilder& builder);

  Region buffer(const Boundary& boundary);

  // Issues what is left of the transfers up to and including this tick.
  void exchange_until(int64_t tick);

  // Around each action. They keep the buffers of nearby transfers apart from the action's memory, or one
  // would wait for the other.
  void before_action(int64_t next_action_start);
  void after_action();

 private:
  struct Transfer {
    Boundary boundary;
    int peer = 0;
    bool send = false;
  };

  Matrix hidden_;
  ProgramBuilder& builder_;
  std::map<int64_t, std::vector<Transfer>> pending_;  // by tick, the sends first
  std::map<Boundary, Region> buffers_;
  std::vector<Region> sent_;  // since the last action ended
};

}  // namespace titan
