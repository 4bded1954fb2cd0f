// What a rank's device memory is used for, read off its plan.
#pragma once

#include <array>
#include <string_view>

#include "torchtitan_cpp/train/job_plan.h"

namespace titan {

struct MemoryBreakdown {
  std::array<int64_t, kMemoryKindCount> bytes{};  // by MemoryKind

  int64_t& operator[](MemoryKind kind) { return bytes.at(static_cast<size_t>(kind)); }
  int64_t operator[](MemoryKind kind) const { return bytes.at(static_cast<size_t>(kind)); }
  int64_t total() const;
};

// The scratch arena is split as at the fullest moment of the largest program. `workspace_bytes` is the
// kernels' own. The total is what Engine allocates.
MemoryBreakdown memory_breakdown(const JobPlan& plan, int64_t workspace_bytes = 0);

}  // namespace titan
