#include "torchtitan_cpp/backends/cpu/cpu_kernel.h"

#include <vector>

#include "torchtitan_cpp/backends/cpu/cpu_stream.h"

namespace titan::cpu {

void CpuKernel::launch(Stream& stream, std::span<void* const> args, void* workspace) {
  dynamic_cast<CpuStream&>(stream).enqueue(
      [this, copy = std::vector(args.begin(), args.end()), workspace] { run(copy, workspace); });
}

}  // namespace titan::cpu
