// What running a node means.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>

#include "torchtitan_cpp/graph/collective_spec.h"
#include "torchtitan_cpp/graph/kernel_spec.h"

namespace titan {

// A class of traffic. Each has a stream of its own and, if it has several ranks, a communicator.
enum class Channel : uint8_t {
  kCompute,
  kGather,        // weights, among the ranks that shard them
  kReduce,        // gradients, among the same ranks
  kReplica,       // gradients, among the copies of a shard
  kTensor,        // activations, among tensor-parallel ranks
  kContext,       // keys and values, among context-parallel ranks
  kPipeline,      // activations, between stages
  kWorld,         // statistics, among all ranks
  kExpert,        // tokens, among the ranks that split the experts
  kExpertGather,  // the experts' weights, among the ranks that shard the same ones
  kExpertReduce,  // and their gradients
  kToHost,        // what is offloaded, on its way out
  kToDevice,      // and on its way back
};
inline constexpr int kChannelCount = 13;

inline bool is_copying(Channel channel) { return channel >= Channel::kToHost; }

std::string_view name_of(Channel channel);

struct Collective {
  Channel channel = Channel::kWorld;
  CollectiveSpec spec;
};

// Between the device and pinned host memory. Arguments: the source, then the destination.
struct HostCopy {
  Channel channel = Channel::kToHost;  // or kToDevice
  int64_t bytes = 0;
};

// Views move nothing. A slice's output lies inside its input; a concatenation's inputs lie inside its output.
struct SliceView {
  int64_t offset_bytes = 0;
};
struct ConcatView {};

// An operation that a pass must still replace.
struct Unlowered {};

using Work = std::variant<Unlowered, KernelSpec, Collective, HostCopy, SliceView, ConcatView>;

// Equal for equal work only.
std::string describe(const Work& work);

// The kernel's spec if it is a `Spec`, else null.
template <typename Spec>
const Spec* kernel_as(const Work& work) {
  return std::get_if<Spec>(std::get_if<KernelSpec>(&work));
}

}  // namespace titan
