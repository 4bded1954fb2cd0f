#include "parallelisms/device_mesh.h"

#include <algorithm>

namespace titan {

DeviceMesh::DeviceMesh(DeviceKind device_kind, const ParallelDims& dims, int rank)
    : device_kind_(device_kind), dims_(dims), rank_(rank) {}

DeviceMesh::Axis DeviceMesh::axis_of(Channel channel) const {
  switch (channel) {
    case Channel::kTensor:
      return {dims_.tp, 1};
    case Channel::kContext:
      return {dims_.cp, dims_.tp};
    case Channel::kGather:
    case Channel::kReduce:
      return {dims_.shards(), dims_.tp};
    case Channel::kExpert:
      return {std::max(dims_.ep, 1), 1};
    case Channel::kExpertGather:
    case Channel::kExpertReduce:
      if (dims_.shards_experts_apart()) return {dims_.expert_shards(), dims_.ep};
      break;
    case Channel::kReplica:
      return {dims_.dp_replicate, dims_.shards() * dims_.tp};
    case Channel::kPipeline:
      return {dims_.pp, dims_.world_size() / dims_.pp};
    case Channel::kWorld:
      return {dims_.world_size(), 1};
    case Channel::kCompute:
    case Channel::kToHost:
    case Channel::kToDevice:
      break;
  }
  return {1, 1};
}

int DeviceMesh::rank_in(Channel channel) const {
  const Axis axis = axis_of(channel);
  return rank_ / axis.stride % axis.size;
}

int DeviceMesh::leader_of(Channel channel) const {
  return rank_ - rank_in(channel) * axis_of(channel).stride;
}

ChannelSizes DeviceMesh::channel_sizes() const {
  ChannelSizes sizes{};
  for (int channel = 0; channel < kChannelCount; ++channel)
    sizes.at(channel) = axis_of(static_cast<Channel>(channel)).size;
  return sizes;
}

}  // namespace titan
