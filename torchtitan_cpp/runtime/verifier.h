// Proves at start-up that programs neither race nor hang. It shares no code with what derives their events.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "torchtitan_cpp/runtime/program.h"

namespace titan {

// Fails unless every access lies in its arena, only copies reach the host's, no task's output overlaps its
// other arguments in a way that the kernel forbids, and any two tasks that touch the same bytes, one of them
// writing, are ordered.
void verify_memory(const Program& program, const Catalog& catalog, const StateLayout& state);

// One call to a communicator.
struct TracedCall {
  Channel channel = Channel::kWorld;
  CollectiveSpec spec;
  std::string label;

  static auto fields(auto& self) {
    return std::tie(self.channel, self.spec.kind, self.spec.reduction, self.spec.segments, self.label);
  }
};

// A rank's calls, in the order in which it issues them.
using Trace = std::vector<TracedCall>;

void append_trace(const Program& program, const Catalog& catalog, Trace& trace);

// `stages` has the trace of each rank of one pipeline. All other ranks must have the trace of the one with
// their pipeline coordinate; then their other collectives match too. Fails unless each send meets a receive
// of its size and the world's collectives agree, even if no call starts before the rank's previous one has
// ended.
void verify_communication(std::span<const Trace> stages);

}  // namespace titan
