// Strict stand-ins for the CUDA runtime, cuBLASLt, NVRTC, NCCL and cuDNN's attention call. They compute on
// the host from what they are given, and end the process with "stand-in rejects: ..." when a documented rule
// is broken. This header is what a test sees of them.
#pragma once

#include <cstdint>

namespace titan::stand_in {

// Those with a variable's name start from the environment, for tests of whole programs.
struct Settings {
  int capability = 90;          // STAND_IN_CAPABILITY
  int driver_version = 12090;   // STAND_IN_DRIVER_VERSION
  int nccl_version = 0;         // STAND_IN_NCCL_VERSION; 0: that of the header
  int memory_mib = 16384;       // STAND_IN_MEMORY_MIB
  int cudnn_version = 91900;    // an older one's ragged backward needs a cleared workspace
  int cublas_version = 130400;  // STAND_IN_CUBLAS_VERSION
  bool sanitize = false;        // STAND_IN_SANITIZE: the process has AddressSanitizer, so kernels use it
  bool every_architecture =
      false;  // STAND_IN_EVERY_ARCHITECTURE: the real NVRTC compiles for all, not just one
  bool float8_algorithms = true;  // whether cuBLASLt finds any
  bool cudnn_forward = true;      // whether cuDNN has a plan
  bool cudnn_backward = true;
  bool real_cudnn_plans =
      false;  // the real cuDNN builds each plan, in about a second, and sizes its workspace
};

Settings& settings();

// Restarts the order in which streams, blocks and threads run. STAND_IN_SEED gives the first.
void reseed(uint32_t seed);

// Calls so far. With STAND_IN_REPORT set, they are appended to that file as JSON when the process ends.
struct Counters {
  int64_t waits = 0;        // by the host, for a stream or an event
  int64_t allocations = 0;  // or releases: of memory, streams, events or graphs
  int64_t plans = 0;        // compilations, loads, and choices of an algorithm
  int64_t launches = 0;     // kernels, products, attention, fills, copies and groups of collectives
  int64_t float8_products = 0;
  int64_t grouped_products = 0;
  int64_t cudnn_launches = 0;
  int64_t graph_launches = 0;  // whose content counts only when it is captured
  int64_t timestamps = 0;
};

Counters& counters();

}  // namespace titan::stand_in
