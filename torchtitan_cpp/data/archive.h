// Zip, 7z and tar files.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "torchtitan_cpp/data/file_selection.h"

namespace titan {

// Writes the members that may be data into `folder`, under numbers, so that no name in the archive is ever
// used as a path. Returns them in name order. Calls `on_block` as it goes. Refuses with the reason, to which
// the caller adds the archive. It stops at about `most_bytes`, perhaps inside a member.
std::vector<ListedFile> unpack(const std::string& path, const std::string& folder,
                               const std::function<void()>& on_block, int64_t most_bytes = INT64_MAX);

// Whether its first data file also lies beside it, or in a folder of its name.
bool is_unpacked(const std::string& path);

}  // namespace titan
