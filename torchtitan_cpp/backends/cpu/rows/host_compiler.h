// The C++ compiler of this host, which builds generated kernels for this processor.
#pragma once

#include <string>
#include <vector>

namespace titan::cpu {

class HostCompiler {
 public:
  // $CXX, which may carry arguments; or else the compiler that built the product, if it exists; or else c++.
  HostCompiler();

  // Changes with the command, the compiler's file and the processor. Found without running anything.
  std::string identity() const;

  // The bytes of a shared library. A failure is an Error that holds the compiler's output.
  std::string build_library(const std::string& source) const;

 private:
  std::vector<std::string> command_;
};

}  // namespace titan::cpu
