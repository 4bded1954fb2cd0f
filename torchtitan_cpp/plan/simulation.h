// Runs programs on simulated streams.
//
// Each stream runs its tasks in order, after those that they wait for. A transfer starts once both of its
// ends have reached it, and a collective of the whole job once every rank has. Other collectives never wait
// for a peer, which runs the same program at the same pace. Tasks that together demand more than a processor,
// or that share a link, slow down in proportion.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "torchtitan_cpp/plan/cost_model.h"
#include "torchtitan_cpp/runtime/program.h"

namespace titan {

// Where a rank's time goes. The parts add up to the whole.
struct RankTime {
  double compute = 0;                           // its kernels, each as if alone
  double contention = 0;                        // what they lose to whatever else runs on their processor
  double bubble = 0;                            // idle, until another pipeline rank is ready
  std::array<double, kChannelCount> exposed{};  // idle, until a running collective on this channel ends

  double all_exposed() const;
  void add(const RankTime& other, double times);
};

// One rank of each pipeline coordinate.
struct SimulatedRank {
  const Program& program;
  const Catalog& catalog;
  std::span<const Cost> costs;  // by catalog entry
  int processor = 0;            // below the number of ranks
};

struct Timing {
  double seconds = 0;  // until the last rank ends
  std::vector<RankTime> ranks;
};

// With `ordered_launch`, as under NCCL, a rank's collectives start in the order of its program.
Timing simulate(std::span<const SimulatedRank> ranks, bool ordered_launch);

}  // namespace titan
