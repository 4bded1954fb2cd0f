// Named ranges of the calling thread, for Nsight. They do nothing unless such a tool is attached.
#pragma once

namespace titan::cuda {

void push_nvtx_range(const char* name);
void pop_nvtx_range();

}  // namespace titan::cuda
