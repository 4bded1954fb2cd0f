#pragma once

#include <cstdlib>
#include <optional>
#include <string>

namespace titan::testing {

// Sets CXX until it is destroyed.
class ScopedCompiler {
 public:
  explicit ScopedCompiler(const std::string& command) {
    if (const char* value = std::getenv("CXX")) before_ = value;
    setenv("CXX", command.c_str(), 1);
  }
  ~ScopedCompiler() { before_ ? setenv("CXX", before_->c_str(), 1) : unsetenv("CXX"); }
  ScopedCompiler(const ScopedCompiler&) = delete;
  ScopedCompiler& operator=(const ScopedCompiler&) = delete;

  static std::string working() {
    const char* value = std::getenv("CXX");
    return value != nullptr && *value != '\0' ? value : TITAN_BUILD_COMPILER;
  }

 private:
  std::optional<std::string> before_;
};

}  // namespace titan::testing
