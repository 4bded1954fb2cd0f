// Where a rank stands among its collectives, and which rank holds the others up.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace titan {

// Evenly spaced ranks of the job, as every group of the mesh is.
struct RankRange {
  int first = 0;
  int stride = 1;
  int count = 1;
};

// A call that a rank has arrived at and not finished. It needs each of `ranks` to have arrived at call
// `number`, from 1, of `series`: the collectives of a channel, or the transfers from one rank to another.
struct Wait {
  std::string call;  // for people
  std::string series;
  int64_t number = 0;
  RankRange ranks;
};

struct RankStatus {
  std::map<std::string, int64_t> arrivals;  // by series, how many calls the rank has arrived at
  std::vector<Wait> waits;                  // oldest first
  std::string error;                        // that has stopped the rank, if any
};

// Names the ranks that others wait for and that wait for no one themselves, a line each. Both arguments are
// by rank, and a rank without a status did not answer. Empty if no rank is waiting.
std::string find_culprits(std::span<const std::optional<RankStatus>> statuses,
                          std::span<const std::string> hosts);

}  // namespace titan
