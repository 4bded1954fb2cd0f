// What the page shows of one run, gathered from its dump folder.
#pragma once

#include <string>
#include <vector>
#include "torchtitan_cpp/base/json.h"

namespace titan {

// `path` is a dump folder or a file of metrics. Refuses a path with nothing to show. Any one file may be
// missing or damaged: that is logged, and noted in the result, which is JSON for page.js.
Json read_run(const std::string& path);

// `path` itself, unless it is a folder that is no run and has runs in its subfolders. Then those, by name.
std::vector<std::string> find_runs(const std::string& path);

}  // namespace titan
