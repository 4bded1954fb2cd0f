#include "torchtitan_cpp/base/machine.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <fstream>
#include <limits>
#include <optional>

namespace titan {
namespace {

// What follows `key` and any separator on the first line that starts with it. Empty if there is none.
std::string find_field(const std::string& path, std::string_view key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with(key)) continue;
    return line.substr(std::min(line.find_first_not_of(" \t:", key.size()), line.size()));
  }
  return "";
}

std::optional<int64_t> find_number(const std::string& path, std::string_view key = "") {
  const std::string text = find_field(path, key);
  int64_t number = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc()) return std::nullopt;
  return number;
}

struct CgroupFiles {
  const char* mount;
  const char* limit;
  const char* usage;
  const char* inactive_cache;  // keys in memory.stat
  const char* active_cache;
};

constexpr CgroupFiles kVersion1{"/sys/fs/cgroup/memory", "/memory.limit_in_bytes", "/memory.usage_in_bytes",
                                "total_inactive_file ", "total_active_file "};
constexpr CgroupFiles kVersion2{"/sys/fs/cgroup", "/memory.max", "/memory.current", "inactive_file ",
                                "active_file "};

// The least room under the limit of `group` or of any group above it. Cached files count as room.
int64_t room_in_cgroup(const std::string& root, const CgroupFiles& files, std::string group) {
  int64_t room = std::numeric_limits<int64_t>::max();
  while (true) {
    const std::string folder = fmt::format("{}{}{}", root, files.mount, group);
    if (const auto limit = find_number(folder + files.limit)) {
      const std::string stat = folder + "/memory.stat";
      const int64_t used = find_number(folder + files.usage).value_or(0) -
                           find_number(stat, files.inactive_cache).value_or(0) -
                           find_number(stat, files.active_cache).value_or(0);
      room = std::min(room, *limit - std::clamp<int64_t>(used, 0, *limit));
    }
    const size_t slash = group.rfind('/');
    if (slash == std::string::npos) return room;
    group.resize(slash);
  }
}

}  // namespace

int64_t available_memory(const std::string& root) {
  const auto kibibytes = find_number(root + "/proc/meminfo", "MemAvailable");
  int64_t bytes = kibibytes ? *kibibytes * 1024 : sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {  // "id:controllers:path"
    const size_t path = line.find(":/");
    if (path == std::string::npos) continue;
    const bool version2 = line.starts_with("0::");
    if (!version2 && line.find("memory") > path) continue;
    bytes = std::min(bytes, room_in_cgroup(root, version2 ? kVersion2 : kVersion1, line.substr(path + 1)));
  }
  return bytes;
}

std::string processor_name() {
  const std::string name = find_field("/proc/cpuinfo", "model name");
  return name.empty() ? "CPU" : name;
}

}  // namespace titan
