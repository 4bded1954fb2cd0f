// Files' checksums, listed as `xxh128sum` prints and checks them.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "torchtitan_cpp/base/checksum.h"
#include "torchtitan_cpp/checkpoint/file_system.h"

namespace titan {

// Streams the file.
std::string checksum_of_file(const std::string& path);

// Writes and syncs a new file, and returns its checksum.
std::string write_synced(FileSystem& files, const std::string& path, std::string_view content);

// By file name.
using Checksums = std::map<std::string, std::string>;

std::string format_checksums(const Checksums& checksums);

// Leaves out lines that are malformed.
Checksums parse_checksums(const std::string& text);

}  // namespace titan
