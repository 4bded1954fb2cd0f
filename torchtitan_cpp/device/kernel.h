// Kernels, and how a device makes them.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "torchtitan_cpp/device/stream.h"
#include "torchtitan_cpp/graph/kernel_spec.h"

namespace titan {

// A prepared KernelSpec. The same arguments give the same bits; only CUDA's attention backward needs
// DeviceOptions::deterministic for that. On a CPU, matmul and attention's backward may round differently with
// another number of threads.
class Kernel : public Handle {
 public:
  // Device memory that a launch needs for itself, with undefined content.
  virtual int64_t workspace_bytes() const { return 0; }

  // Enqueues; neither blocks nor allocates device memory. `args` need not outlive the call.
  virtual void launch(Stream& stream, std::span<void* const> args, void* workspace) = 0;
};

struct KernelRequest {
  KernelSpec spec;
  std::string name;  // an identifier, for generated source and profilers
  // Asks for code generated for a RowProgram. Without it the CPU interprets, and needs no compiler. CUDA
  // always generates, since NVRTC is a library.
  bool jit = false;
};

struct CompileOptions {
  std::string cache_dir;   // shared by ranks and runs; empty for the user's default
  std::string dump_dir;    // gets the generated source, unless empty
  bool fall_back = false;  // when the host compiler fails, warn and interpret
};

struct CompileReport {
  int generated_kernels = 0;
  int cache_hits = 0;    // libraries that were ready
  int cache_misses = 0;  // libraries that this process built, or waited for
  double generate_seconds = 0;
  double compile_seconds = 0;
  double load_seconds = 0;
};

}  // namespace titan
