// What the page shows of one run, gathered from its dump folder.
#pragma once

#include <string>

namespace titan {

// `path` is a dump folder or a file of metrics. Refuses a path with nothing to show. Any one file may be
// missing or damaged: that is logged, and noted in the result, which is JSON for page.js.
std::string read_run(const std::string& path);

}  // namespace titan
