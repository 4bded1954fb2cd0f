// Runs one kernel on any device, from host arrays, in a way that exposes stray reads and writes.
#pragma once

#include <cstdint>
#include <vector>

#include "torchtitan_cpp/device/device.h"
#include "torchtitan_cpp/doctor/host_matrix.h"

namespace titan {

// A kernel's inputs, and what its outputs hold before it runs.
struct KernelArguments {
  std::vector<HostMatrix> inputs;
  std::vector<HostMatrix> outputs;
};

struct RunOptions {
  bool jit = false;  // as in KernelRequest
  CompileOptions compile;
  bool misalign = false;  // puts each argument one element past a 256-byte boundary
};

// Every bit is set, which is NaN in each floating-point type.
HostMatrix poisoned(const Matrix& shape);

// Returns the outputs. The workspace and the guard bytes around every array are poisoned. Fails if the kernel
// changes a guard or an input.
std::vector<HostMatrix> run_kernel(Device& device, const KernelSpec& spec, const KernelArguments& arguments,
                                   const RunOptions& options = {});

}  // namespace titan
