// One rank's timeline in Chrome's trace event format, which Perfetto opens.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "torchtitan_cpp/runtime/timing.h"

namespace titan {

struct TracedRank {
  int rank = 0;
  int ranks = 1;
  int pipeline_ranks = 1;
  std::string device;
};

struct HostSpan {
  const char* name = "";
  int64_t step = 0;
  Interval time;
};

// Its times count from one origin.
struct RankTimes {
  int64_t origin_nanoseconds = 0;  // since 1970
  std::vector<HostSpan> host;
  std::vector<RunTimes> runs;  // in order
};

std::string chrome_trace(const RankTimes& trace, const TracedRank& rank, const Catalog& catalog);

}  // namespace titan
