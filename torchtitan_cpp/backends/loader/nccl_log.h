// Learns how NCCL connects the ranks. It has no call for that, and says so only in its log.
#pragma once

#include <set>
#include <string>

#include "torchtitan_cpp/device/stream.h"

namespace titan {

// Sends NCCL's log to a temporary file, so it must be made before the process's first NCCL call. In the end
// it passes on NCCL's warnings, or the whole log if NCCL_DEBUG asked for that.
class NcclLog : public Handle {
 public:
  NcclLog();
  ~NcclLog() override;

  // Those of this rank's connections so far: "P2P", "SHM", "NET/IB", "NET/Socket" and so on.
  std::set<std::string> transports() const;

 private:
  std::string path_;
  bool verbose_ = false;
};

}  // namespace titan
