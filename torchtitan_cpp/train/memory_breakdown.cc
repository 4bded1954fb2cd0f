#include "torchtitan_cpp/train/memory_breakdown.h"

#include <algorithm>
#include <numeric>
#include <vector>

namespace titan {
namespace {

// The first task during which the most bytes are alive.
int fullest_task(const Program& program) {
  std::vector<int64_t> alive(program.tasks.size() + 1);
  for (const Temporary& temporary : program.temporaries) {
    alive[temporary.place.first_use] += temporary.place.bytes;
    alive[temporary.place.last_use + 1] -= temporary.place.bytes;
  }
  std::partial_sum(alive.begin(), alive.end(), alive.begin());
  return static_cast<int>(std::ranges::max_element(alive) - alive.begin());
}

}  // namespace

int64_t MemoryBreakdown::total() const { return std::accumulate(bytes.begin(), bytes.end(), int64_t{0}); }

MemoryBreakdown memory_breakdown(const JobPlan& plan, int64_t workspace_bytes) {
  MemoryBreakdown memory;
  for (const auto& [name, array] : plan.state().arrays()) {
    if (!array.region.on_host) memory[plan.state().kind_of(name)] += array.region.bytes;
  }
  const Program& largest = *std::ranges::max_element(plan.programs(), {}, &Program::scratch_bytes);
  const int task = fullest_task(largest);
  for (const auto& [place, kind, name] : largest.temporaries) {
    if (place.first_use <= task && task <= place.last_use) memory[kind] += place.bytes;
  }
  const int64_t gaps = plan.state().bytes() + plan.scratch_bytes() - memory.total();
  memory[MemoryKind::kWorkspace] += gaps + workspace_bytes;
  return memory;
}

}  // namespace titan
