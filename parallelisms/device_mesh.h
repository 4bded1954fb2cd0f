// One rank's place in the mesh.
#pragma once

#include "parallelisms/parallel_dims.h"
#include "torchtitan_cpp/device/device.h"
#include "torchtitan_cpp/runtime/catalog.h"

namespace titan {

// The axes, outermost first, are pp, dp_replicate, dp_shard, cp and tp. So neighbouring ranks, which
// launchers put on one node, share the heaviest traffic. For the experts, the last three axes are cut anew
// into two: the ranks that shard the same experts, and inside them ep.
class DeviceMesh {
 public:
  DeviceMesh(DeviceKind device_kind, const ParallelDims& dims, int rank);

  DeviceKind device_kind() const { return device_kind_; }

  int pp_rank() const { return rank_in(Channel::kPipeline); }
  int dp_rank() const { return rank_ / (dims_.cp * dims_.tp) % dims_.dp(); }
  int cp_rank() const { return rank_in(Channel::kContext); }
  int tp_rank() const { return rank_in(Channel::kTensor); }

  // The first of the ranks with its pipeline coordinate, which all run the same collectives.
  bool leads_stage() const { return leader_of(Channel::kPipeline) == 0; }

  // This rank within a channel's communicator, and the job's rank that is first in that communicator.
  int rank_in(Channel channel) const;
  int leader_of(Channel channel) const;
  ChannelSizes channel_sizes() const;

 private:
  struct Axis {
    int size;
    int stride;
  };
  Axis axis_of(Channel channel) const;

  DeviceKind device_kind_;
  ParallelDims dims_;
  int rank_;
};

}  // namespace titan
