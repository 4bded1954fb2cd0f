#include "torchtitan_cpp/plan/cost_model.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "parallelisms/device_mesh.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/compile/cuda_source.h"

namespace titan {
namespace {

double additions_per(Opcode opcode) {
  using enum Opcode;
  if (opcode == kExp || opcode == kLog) return 12;
  if (opcode == kHash) return 8;
  if (opcode == kDivide || opcode == kSqrt) return 4;
  return opcode == kRound || opcode == kRoundStochastically ? 3 : 1;
}

double pointwise_operations(const RowProgram& program) {
  double total = 0;
  for (const Instruction& instruction : program.instructions) {
    const bool every_column = instruction.extent.cols || is_row_reduction(instruction.opcode);
    total += additions_per(instruction.opcode) *
             static_cast<double>(instruction.extent.rows ? program.rows : 1) *
             static_cast<double>(every_column ? program.cols : 1);
  }
  return total;
}

double arithmetic_rate(const HardwareProfile& hardware, const KernelSpec& spec, bool generated) {
  constexpr double kGroupedShare = 0.7;  // of a plain matmul's rate on a GPU: assumed, not measured
  if (const auto* grouped = std::get_if<GroupedMatmulSpec>(&spec))
    return (hardware.kind == DeviceKind::kCuda ? kGroupedShare : 1) *
           arithmetic_rate(hardware, grouped->each, generated);
  if (const auto* matmul = std::get_if<MatmulSpec>(&spec)) {
    if (matmul->a_dtype == DType::kFloat32) return hardware.float32_flops;
    return is_float8(matmul->a_dtype) && hardware.float8_flops > 0 ? hardware.float8_flops
                                                                   : hardware.bfloat16_flops;
  }
  if (const auto* attention = std::get_if<AttentionSpec>(&spec))
    return attention->dtype == DType::kFloat32 ? hardware.float32_attention_flops
                                               : hardware.bfloat16_attention_flops;
  return generated ? hardware.generated_operations : hardware.interpreted_operations;
}

// Of the groups that have a rank on the first two nodes, which show a group that straddles nodes.
int fewest_per_node(Channel channel, const ParallelDims& dims, int ranks_per_node) {
  std::map<std::pair<int, int>, int> members;  // by node and leader
  for (int rank = 0; rank < std::min(dims.world_size(), 2 * ranks_per_node); ++rank)
    ++members[{rank / ranks_per_node, DeviceMesh(DeviceKind::kCuda, dims, rank).leader_of(channel)}];
  return std::ranges::min_element(members, {}, [](const auto& entry) { return entry.second; })->second;
}

// Sends and receives run at the same time.
double bytes_exchanged(const CollectiveSpec& spec) {
  std::array<int64_t, 2> bytes{};
  for (const Segment& segment : spec.segments) bytes.at(segment.send ? 1 : 0) += segment.bytes();
  return static_cast<double>(std::ranges::max(bytes));
}

}  // namespace

double arithmetic_of(const KernelSpec& spec) {
  constexpr double kAttentionTile = 128;
  if (const auto* program = std::get_if<RowProgram>(&spec)) return pointwise_operations(*program);
  const auto* attention = std::get_if<AttentionSpec>(&spec);
  if (attention == nullptr) return flops_of(spec);
  // Half a tile is wasted on each query at the diagonal, and again at the window's edge.
  const int64_t twice_keys = 2 * attention->kv_len - attention->q_len;
  const int64_t keys_per_tile = attention->window > 0 ? std::min(attention->window, twice_keys) : twice_keys;
  return flops_of(spec) * (1 + kAttentionTile / static_cast<double>(keys_per_tile));
}

double bytes_touched(const KernelSpec& spec, DeviceKind device) {
  if (const auto* program = std::get_if<RowProgram>(&spec); program != nullptr && device == DeviceKind::kCuda)
    return static_cast<double>(cuda_bytes_moved(*program));
  const Signature signature = signature_of(spec);
  int64_t bytes = 0;
  for (const Matrix& output : signature.outputs) bytes += output.bytes();
  if (std::holds_alternative<GatherSpec>(spec)) return 2 * static_cast<double>(bytes);
  if (const auto* scatter = std::get_if<ScatterAddSpec>(&spec); scatter != nullptr && scatter->accumulate)
    bytes = 2 * Matrix{scatter->rows.rows, scatter->rows.cols}.bytes();
  if (const MatmulSpec* matmul = product_of(spec); matmul != nullptr && matmul->accumulate) bytes *= 2;
  for (const Matrix& input : signature.inputs) bytes += input.bytes();
  return static_cast<double>(bytes);
}

CostModel::CostModel(const Cluster& cluster, const ParallelDims& dims)
    : cluster_(cluster),
      hardware_(cluster.hardware),
      ranks_per_stage_(cluster.ranks / dims.pp),
      devices_per_rank_(cluster.is_cpu()
                            ? std::max(1.0, std::floor(hardware_.devices_per_node / cluster.ranks_per_node))
                            : 1) {
  const ChannelSizes sizes = DeviceMesh(hardware_.kind, dims, 0).channel_sizes();
  for (int channel = 0; channel < kChannelCount; ++channel) {
    groups_.at(channel) = {sizes.at(channel),
                           fewest_per_node(static_cast<Channel>(channel), dims, cluster.ranks_per_node)};
  }
}

int CostModel::processor_of(int pp_rank) const {
  return cluster_.is_cpu() ? pp_rank / std::max(1, cluster_.ranks_per_node / ranks_per_stage_) : pp_rank;
}

double CostModel::demand_of(double devices) const {
  if (!cluster_.is_cpu()) return devices;
  return devices * std::min(ranks_per_stage_, cluster_.ranks_per_node) / hardware_.devices_per_node;
}

// A GPU computes while it waits for memory, though not perfectly. A core mostly does one and then the other.
Cost CostModel::of(const KernelSpec& spec, bool generated) const {
  const double computing = arithmetic_of(spec) / arithmetic_rate(hardware_, spec, generated);
  const double moving = bytes_touched(spec, hardware_.kind) / hardware_.memory_bandwidth;
  const double seconds = cluster_.is_cpu() ? computing + moving : std::hypot(computing, moving);
  return {hardware_.launch_seconds + seconds / devices_per_rank_, demand_of(devices_per_rank_)};
}

// Rings, one for each network adapter that the group has on a node. An all-reduce crosses nodes by a tree.
Cost CostModel::of(const Collective& collective) const {
  const auto& [ranks, per_node] = groups_.at(static_cast<size_t>(collective.channel));
  const CollectiveSpec& spec = collective.spec;
  const auto nodes = static_cast<double>(ceil_div(ranks, per_node));
  double bytes = static_cast<double>(input_bytes(spec, ranks)) * (ranks - 1);
  double node_hops = ranks - nodes;
  double network_hops = nodes - 1;
  double adapters = per_node;
  switch (spec.kind) {
    case CollectiveKind::kAllGather:
      break;
    case CollectiveKind::kReduceScatter:
      bytes /= ranks;
      break;
    case CollectiveKind::kAllToAll:  // no ring: each rank sends through its own adapter
      bytes /= ranks;
      network_hops = nodes > 1 ? 1 : 0;
      node_hops = per_node > 1 ? 1 : 0;
      adapters = 1;
      break;
    case CollectiveKind::kAllReduce:
      bytes *= 2.0 / ranks;
      node_hops = 2 * (per_node - 1);
      network_hops = 2 * std::ceil(std::log2(nodes));
      break;
    case CollectiveKind::kExchange:
      bytes = bytes_exchanged(spec);
      network_hops = nodes > 1 ? 1 : 0;
      node_hops = 1 - network_hops;
      adapters = 1;
      break;
  }
  const double network_seconds = nodes > 1 ? bytes / (adapters * hardware_.network_bandwidth) : 0;
  const double node_seconds = node_hops > 0 ? bytes / hardware_.node_bandwidth : 0;
  return {hardware_.launch_seconds + node_hops * hardware_.node_latency +
              network_hops * hardware_.network_latency + std::max(node_seconds, network_seconds),
          demand_of(hardware_.collective_share),
          network_seconds > node_seconds ? Link::kNetwork : Link::kNode};
}

// A GPU has a copy engine for each direction. On a CPU, one core moves the bytes.
Cost CostModel::of(const HostCopy& copy) const {
  const double bandwidth = cluster_.is_cpu() ? hardware_.memory_bandwidth / 2 : hardware_.host_bandwidth;
  return {hardware_.launch_seconds + static_cast<double>(copy.bytes) / bandwidth,
          cluster_.is_cpu() ? demand_of(1) : 0};
}

std::vector<Cost> CostModel::of(const Catalog& catalog) const {
  std::vector<Cost> costs;
  costs.reserve(catalog.entries().size());
  for (const CatalogEntry& entry : catalog.entries()) {
    if (const auto* spec = std::get_if<KernelSpec>(&entry.work)) {
      costs.push_back(of(*spec, entry.jit));
    } else {
      costs.push_back(is_copying(entry.channel) ? of(std::get<HostCopy>(entry.work))
                                                : of(std::get<Collective>(entry.work)));
    }
  }
  return costs;
}

}  // namespace titan
