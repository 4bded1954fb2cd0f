#include "torchtitan_cpp/train/workspace.h"

#include <algorithm>
#include <set>

#include "torchtitan_cpp/compile/cuda_choice.h"
#include "torchtitan_cpp/compile/cuda_source.h"

namespace titan {
namespace {

// NCCL takes 12 MiB for a connection. On an NVSwitch node a ring has 24 of them and a pipeline's neighbour
// 32, and a communicator of more than two ranks may also add inside the switch.
constexpr int64_t kRingBytes = int64_t{288} << 20;
constexpr int64_t kNeighbourBytes = int64_t{384} << 20;
constexpr int64_t kSwitchBytes = int64_t{256} << 20;
constexpr int kRanksOfANode = 8;  // in an all-to-all, those further away share their buffers

int64_t own_cuda_bytes(const KernelSpec& spec) {
  if (const auto* program = std::get_if<RowProgram>(&spec))
    return generate_cuda_source(*program, "planned").workspace_bytes;
  if (const auto* assign = std::get_if<AssignSpec>(&spec)) return estimate_workspace(*assign);
  const auto* scatter = std::get_if<ScatterAddSpec>(&spec);
  return scatter == nullptr ? 0 : 2 * scatter->rows.rows * size_of(DType::kInt32);
}

}  // namespace

Workspace cuda_workspace_of(const JobPlan& plan, const DeviceInfo& gpu) {
  const JobConfig& config = plan.config();
  const CudaTarget target{gpu.capability, config.debug.is_deterministic(), config.float8.emulate};
  int64_t own = 0;
  int64_t library = 0;
  for (const CatalogEntry& entry : plan.catalog().entries()) {
    if (const auto* matmul = kernel_as<MatmulSpec>(entry.work)) {
      library = std::max(library, estimate_workspace(*matmul, target));
    } else if (const auto* grouped = kernel_as<GroupedMatmulSpec>(entry.work)) {
      library = std::max(library, estimate_workspace(*grouped, target));
    } else if (const auto* attention = kernel_as<AttentionSpec>(entry.work)) {
      library = std::max(library, estimate_workspace(*attention, target));
    } else if (const auto* spec = std::get_if<KernelSpec>(&entry.work)) {
      own = std::max(own, own_cuda_bytes(*spec));
    }
  }
  return {own, std::max<int64_t>(library - own, 0)};
}

int64_t communicator_bytes(const JobPlan& plan) {
  if (plan.mesh().device_kind() == DeviceKind::kCpu) return 0;
  std::set<Channel> rings;
  std::set<int> neighbours;
  for (const CatalogEntry& entry : plan.catalog().entries()) {
    const auto* collective = std::get_if<Collective>(&entry.work);
    if (collective == nullptr) continue;
    if (collective->spec.kind != CollectiveKind::kExchange) rings.insert(entry.channel);
    for (const Segment& segment : collective->spec.segments) {
      if (segment.peer >= 0) neighbours.insert(segment.peer);
    }
  }
  std::vector<int> sizes;
  sizes.reserve(rings.size());
  for (const Channel channel : rings) sizes.push_back(plan.catalog().ranks(channel));
  return communicator_bytes(sizes, std::ssize(neighbours)) + all_to_all_bytes(plan);
}

int64_t all_to_all_bytes(const JobPlan& plan) {
  if (plan.mesh().device_kind() == DeviceKind::kCpu) return 0;
  std::set<Channel> channels;
  for (const CatalogEntry& entry : plan.catalog().entries()) {
    const auto* collective = std::get_if<Collective>(&entry.work);
    if (collective != nullptr && collective->spec.kind == CollectiveKind::kAllToAll)
      channels.insert(entry.channel);
  }
  int64_t peers = 0;
  for (const Channel channel : channels) peers += std::min(plan.catalog().ranks(channel), kRanksOfANode) - 1;
  return kNeighbourBytes * peers;
}

int64_t communicator_bytes(std::span<const int> sizes, int64_t neighbours) {
  int64_t bytes = kNeighbourBytes * neighbours;
  for (const int ranks : sizes) bytes += (ranks > 1 ? kRingBytes : 0) + (ranks > 2 ? kSwitchBytes : 0);
  return bytes;
}

}  // namespace titan
