#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>

#include "torchtitan_cpp/base/error.h"

namespace titan::testing {

// An empty folder that is removed with everything in it.
class TemporaryFolder {
 public:
  TemporaryFolder() { check(mkdtemp(path_.data()) != nullptr, "cannot create {}", path_); }
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::string& path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_ = std::filesystem::temp_directory_path() / "titan_test_XXXXXX";
};

}  // namespace titan::testing
