// CUDA source for a RowProgram.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "torchtitan_cpp/graph/row_program.h"

namespace titan {

// `entry` is an extern "C" __global__ function. It takes the program's argument pointers and then the
// workspace pointer, which is aligned to 16 bytes. It uses no dynamic shared memory.
struct CudaLaunch {
  std::string entry;
  std::array<unsigned, 3> grid = {1, 1, 1};
  unsigned block = 0;  // threads along x; whole warps
};

struct CudaSource {
  // Includes nothing, and is to be compiled as C++17 with --fmad=false. Of CUDA it uses only __global__,
  // __device__, __forceinline__, __launch_bounds__, __shared__, threadIdx.x, blockIdx.x, __syncthreads,
  // __shfl_xor_sync (floats, full mask), __float_as_uint, __uint_as_float, fabsf, rintf, expf, logf and
  // sqrtf, and PTX where __CUDA_ARCH__ is defined.
  std::string text;
  std::vector<CudaLaunch> launches;  // in order, on one stream
  int64_t workspace_bytes = 0;       // with undefined content
};

// What the program's launches read and write. A row that registers do not hold counts once for each pass over
// it; an input that rows share stays in the cache, and counts once.
int64_t cuda_bytes_moved(const RowProgram& program);

// `name` is an identifier that the entries' names start with.
CudaSource generate_cuda_source(const RowProgram& program, const std::string& name);

}  // namespace titan
