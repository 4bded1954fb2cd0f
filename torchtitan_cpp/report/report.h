// One HTML page about finished or running jobs, which needs no other file and no network.
#pragma once

#include <span>
#include <string>

namespace titan {

// Each run is a dump folder, a folder of those, or a file of metrics.
std::string report_page(std::span<const std::string> runs);

}  // namespace titan
