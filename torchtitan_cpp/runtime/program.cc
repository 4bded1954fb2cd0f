#include "torchtitan_cpp/runtime/program.h"

#include <fmt/core.h>

#include <algorithm>

#include "torchtitan_cpp/base/numbers.h"

namespace titan {

Arena arena_of(const Region& region) {
  if (region.buffer == Region::kState) return region.on_host ? Arena::kHostState : Arena::kState;
  return region.on_host ? Arena::kHostScratch : Arena::kScratch;
}

std::string describe(const Program& program, const Catalog& catalog) {
  constexpr std::array<std::string_view, kArenaCount> kArenas = {"state", "scratch", "host_state",
                                                                 "host_scratch"};
  std::string text = fmt::format("program {}: {} tasks, {} of scratch\n", program.name, program.tasks.size(),
                                 format_bytes(program.scratch_bytes));
  for (size_t i = 0; i < program.tasks.size(); ++i) {
    const Task& task = program.tasks[i];
    text += fmt::format("{:6} {:8} {}: {}#{}", i, name_of(task.channel), program.labels.at(task.label),
                        catalog.at(task.entry).name, task.entry);
    for (const Access& access : task.arguments) {
      text += fmt::format(" {}{}[{}+{}]", access.writes ? "->" : "",
                          kArenas.at(static_cast<size_t>(access.arena)), access.offset, access.bytes);
    }
    for (const int earlier : task.waits) text += fmt::format(" after {}", earlier);
    text += '\n';
  }
  return text;
}

double flops_of(const Program& program, const Catalog& catalog) {
  double flops = 0;
  for (const Task& task : program.tasks) {
    if (const auto* spec = std::get_if<KernelSpec>(&catalog.at(task.entry).work)) flops += flops_of(*spec);
  }
  return flops;
}

Traffic& Traffic::operator+=(const Traffic& other) {
  for (size_t kind = 0; kind < bytes.size(); ++kind) {
    bytes.at(kind) += other.bytes.at(kind);
    calls.at(kind) += other.calls.at(kind);
  }
  return *this;
}

Traffic traffic_of(const Program& program, const Catalog& catalog) {
  Traffic traffic;
  for (const Task& task : program.tasks) {
    const auto* collective = std::get_if<Collective>(&catalog.at(task.entry).work);
    if (collective == nullptr) continue;
    const CollectiveSpec& spec = collective->spec;
    const auto kind = static_cast<size_t>(spec.kind);
    traffic.bytes.at(kind) += input_bytes(spec, catalog.ranks(task.channel));
    traffic.calls.at(kind) +=
        spec.kind == CollectiveKind::kExchange ? std::ranges::count(spec.segments, true, &Segment::send) : 1;
  }
  return traffic;
}

}  // namespace titan
