// Compiled kernels on disk, shared by ranks, hosts and runs.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "torchtitan_cpp/device/kernel.h"

namespace titan {

class KernelCache {
 public:
  // An empty `folder` means torchtitan_cpp/kernels under XDG_CACHE_HOME, or under ~/.cache.
  explicit KernelCache(std::string folder);

  // The path of the file that `build` returns the content of. `key` holds everything that the content depends
  // on: source, options, compiler version and target. Of the processes that ask at once, one builds and the
  // others wait. An entry that does not match its checksum is built again. Counts a hit or a miss in
  // `report`.
  std::string find_or_build(std::string_view key, std::string_view extension,
                            const std::function<std::string()>& build, CompileReport& report) const;

 private:
  std::string folder_;
};

}  // namespace titan
