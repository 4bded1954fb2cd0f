#include "torchtitan_cpp/backends/loader/nccl_log.h"

#include <strings.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "torchtitan_cpp/base/error.h"

namespace titan {

NcclLog::NcclLog() : path_(std::filesystem::temp_directory_path() / "titan-nccl-XXXXXX") {
  const int file = mkstemp(path_.data());
  if (file < 0) refuse("cannot create {}; set TMPDIR to a folder that can be written", path_);
  close(file);
  const char* level = std::getenv("NCCL_DEBUG");
  verbose_ = level != nullptr && (strcasecmp(level, "INFO") == 0 || strcasecmp(level, "TRACE") == 0);
  setenv("NCCL_DEBUG", "INFO", 1);
  setenv("NCCL_DEBUG_SUBSYS", "INIT,BOOTSTRAP,ENV,NET,P2P,SHM", 1);
  setenv("NCCL_DEBUG_FILE", path_.c_str(), 1);
}

NcclLog::~NcclLog() {
  std::ifstream log(path_);
  for (std::string line; std::getline(log, line);) {
    if (verbose_ || line.find("NCCL WARN") != std::string::npos) std::fputs((line + '\n').c_str(), stderr);
  }
  unlink(path_.c_str());
}

// A connection is logged as "Channel 00/0 : 0[0] -> 1[0] [send] via NET/Socket/0". The line "Using network
// Socket" proves nothing: it appears on any host without InfiniBand, even when all traffic takes NVLink.
std::set<std::string> NcclLog::transports() const {
  constexpr std::string_view kVia = " via ";
  std::set<std::string> found;
  std::ifstream log(path_);
  for (std::string line; std::getline(log, line);) {
    const size_t via = line.find(kVia, line.find("Channel "));
    if (via == std::string::npos) continue;
    const std::string route = line.substr(via + kVia.size());
    const size_t skipped = route.starts_with("NET/") ? route.find('/') + 1 : 0;
    found.insert(route.substr(0, route.find('/', skipped)));
  }
  return found;
}

}  // namespace titan
