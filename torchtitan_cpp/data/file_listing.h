// The files under a folder, or that match a glob. Links are followed, but never in circles.
#pragma once

#include <string>
#include <vector>

namespace titan {

// In name order, at any depth, leaving out what is hidden.
std::vector<std::string> files_under(const std::string& folder);

// In no order. A folder that matches stands for the files under it, and "**/" for any number of folders.
std::vector<std::string> files_matching(const std::string& pattern);

}  // namespace titan
