// The distinct kernels and collectives of a job. Tasks refer to them by index, so that each is prepared once.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "torchtitan_cpp/graph/work.h"

namespace titan {

// By channel, the ranks in its communicator.
using ChannelSizes = std::array<int, kChannelCount>;

struct CatalogEntry {
  Work work;  // a KernelSpec, a Collective or a HostCopy
  std::string name;
  bool jit = false;  // see KernelRequest
  Channel channel = Channel::kCompute;
  std::vector<int64_t> argument_bytes;
  size_t input_count = 0;  // the other arguments are written
};

class Catalog {
 public:
  explicit Catalog(const ChannelSizes& sizes) : sizes_(sizes) {}

  int add(const Work& work, const std::string& name, bool jit);

  // The same kernel, but adding to its output number `output`.
  int accumulating(int entry, size_t output);

  const CatalogEntry& at(int entry) const { return entries_.at(entry); }
  const std::vector<CatalogEntry>& entries() const { return entries_; }
  int ranks(Channel channel) const { return sizes_.at(static_cast<size_t>(channel)); }

 private:
  ChannelSizes sizes_;
  std::vector<CatalogEntry> entries_;
  std::map<std::pair<std::string, bool>, int> by_description_;
  std::map<std::pair<int, size_t>, int> accumulating_;
};

}  // namespace titan
