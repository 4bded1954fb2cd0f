#include "torchtitan_cpp/plan/unit_bytes.h"

#include <map>

#include "torchtitan_cpp/plan/cost_model.h"

namespace titan {
namespace {

UnitBytes bytes_of(const ParallelUnit& unit, DeviceKind device) {
  UnitBytes sum;
  for (const UnitChunk& chunk : unit.chunks) {
    for (const Node& node : chunk.graphs->steady.nodes) {
      const auto* spec = std::get_if<KernelSpec>(&node.work);
      if (spec == nullptr) continue;
      const double bytes = bytes_touched(*spec, device);
      sum.total += bytes;
      if (product_of(*spec) != nullptr || std::holds_alternative<AttentionSpec>(*spec)) continue;
      sum.other += bytes;
      ++sum.other_kernels;
    }
  }
  return sum;
}

}  // namespace

std::optional<UnitBytes> mean_bytes(const JobPlan& plan, UnitKind kind) {
  std::map<const UnitGraphs*, UnitBytes> known;
  UnitBytes sum;
  int count = 0;
  for (const ParallelUnit& unit : plan.parallel().units) {
    if (unit.kind != kind) continue;
    const auto [entry, is_new] = known.try_emplace(unit.chunks.front().graphs.get());
    if (is_new) entry->second = bytes_of(unit, plan.mesh().device_kind());
    const UnitBytes& bytes = entry->second;
    sum = {sum.other + bytes.other, sum.other_kernels + bytes.other_kernels, sum.total + bytes.total};
    ++count;
  }
  if (count == 0) return std::nullopt;
  return UnitBytes{sum.other / count, sum.other_kernels / count, sum.total / count};
}

}  // namespace titan
