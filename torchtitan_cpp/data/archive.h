// Zip, 7z and tar files.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "torchtitan_cpp/data/file_selection.h"

namespace titan {

// Writes the members that may be data into `folder`, under numbers, so that no name in the archive is ever
// used as a path. Returns them in name order. Calls `on_block` as it goes. Refuses with the reason, to which
// the caller adds the archive.
std::vector<ListedFile> unpack(const std::string& path, const std::string& folder,
                               const std::function<void()>& on_block);

// Whether its first data file also lies beside it, or in a folder of its name.
bool is_unpacked(const std::string& path);

}  // namespace titan
