#pragma once

#include <span>

#include "torchtitan_cpp/device/kernel.h"

namespace titan::cpu {

// A kernel that runs on a stream's thread. Several streams may run one at once, so all of its scratch memory
// comes from the workspace.
class CpuKernel : public Kernel {
 public:
  void launch(Stream& stream, std::span<void* const> args, void* workspace) final;

  // Does the work before it returns.
  virtual void run(std::span<void* const> args, void* workspace) = 0;
};

}  // namespace titan::cpu
