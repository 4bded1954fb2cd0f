// How long each kernel and collective takes on its own.
#pragma once

#include <array>
#include <vector>

#include "parallelisms/parallel_dims.h"
#include "torchtitan_cpp/plan/hardware.h"
#include "torchtitan_cpp/runtime/catalog.h"

namespace titan {

// The link that limits a collective.
enum class Link : uint8_t { kNone, kNode, kNetwork };

struct Cost {
  double seconds = 0;  // with nothing else running
  double demand = 0;   // the share of its processor that it takes meanwhile
  Link link = Link::kNone;
};

// The FLOPs of a matmul or of attention, with the masked halves of attention's diagonal tiles. For a row
// program, its operations, of which a division or an exponential counts as several.
double arithmetic_of(const KernelSpec& spec);

// Read from memory and written to it. A GPU reads a long row once for each pass; a CPU's cache holds it.
double bytes_touched(const KernelSpec& spec, DeviceKind device);

class CostModel {
 public:
  // The cluster outlives it.
  CostModel(const Cluster& cluster, const ParallelDims& dims);

  Cost of(const KernelSpec& spec, bool generated) const;
  Cost of(const Collective& collective) const;
  Cost of(const HostCopy& copy) const;
  std::vector<Cost> of(const Catalog& catalog) const;  // by entry

  // A GPU is one rank's processor. A CPU host is one processor, whose cores its ranks share; a demand then
  // covers all ranks of the host that have this pipeline coordinate.
  int processor_of(int pp_rank) const;

 private:
  struct Group {
    int ranks = 1;
    int per_node = 1;  // the fewest that share a node
  };

  double demand_of(double devices) const;

  const Cluster& cluster_;
  const HardwareProfile& hardware_;
  int ranks_per_stage_;
  double devices_per_rank_;  // 1 GPU, or a CPU rank's threads
  std::array<Group, kChannelCount> groups_;
};

}  // namespace titan
