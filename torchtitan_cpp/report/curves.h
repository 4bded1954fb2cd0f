// A metrics.jsonl as curves, small enough for a page however long the run was.
#pragma once

#include <cstdint>
#include <string>
#include <vector>
#include "torchtitan_cpp/base/json.h"

namespace titan {

struct Curves {
  Json json;
  int64_t last_step = 0;
};

// Where the steps go back, the run was resumed, and the lines that it wrote again count. Damaged lines are
// skipped and told of in `notes`; a cut last line is not, since a running job has one.
Curves read_curves(const std::string& path, std::vector<std::string>& notes);

}  // namespace titan
