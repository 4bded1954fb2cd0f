#include "torchtitan_cpp/backends/cuda/nvtx_ranges.h"

// NVTX is headers only, and a package of its own that a small installation of the toolkit lacks.
#if __has_include(<nvtx3/nvToolsExt.h>)

#include <nvtx3/nvToolsExt.h>

namespace titan::cuda {

void push_nvtx_range(const char* name) { nvtxRangePushA(name); }
void pop_nvtx_range() { nvtxRangePop(); }

}  // namespace titan::cuda

#else

#include <utility>

#include "torchtitan_cpp/base/log.h"

namespace titan::cuda {

void push_nvtx_range(const char* /*name*/) {
  static bool warned = false;
  if (!std::exchange(warned, true))
    log_warning("No NVTX ranges: the toolkit of this build had no nvtx3 headers");
}
void pop_nvtx_range() {}

}  // namespace titan::cuda

#endif
