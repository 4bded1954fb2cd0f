// Which path the CUDA backend takes for a matmul or for attention. The planner asks too, so this needs no
// GPU.
#pragma once

#include <cstdint>
#include <string>

#include "torchtitan_cpp/graph/kernel_spec.h"

namespace titan {

inline constexpr int64_t kMostCublasWorkspace = int64_t{32} << 20;  // NVIDIA's advice for Hopper
inline constexpr int64_t kFloat8Multiple = 16;                      // of rows, for float8 tensor cores
inline constexpr int64_t kTiledScoreBytes = int64_t{128} << 20;     // aimed at, per tile
inline constexpr int64_t kFewestTiledQueries = 32;

inline constexpr int64_t kTokensPerAssignBlock = 256;

struct CudaTarget {
  int capability = 90;
  bool deterministic = false;
  bool emulate_float8 = false;
  size_t cudnn_version = SIZE_MAX;  // a plan assumes recent ones
  size_t cublas_version = SIZE_MAX;
};

// Otherwise float8 operands must be contiguous along k, and so a linear needs transposed copies.
constexpr bool takes_any_float8_layout(int capability) { return capability / 10 == 10; }

// Whether cuBLASLt takes a product as it is. If not, its operands are copied and multiplied into float32.
bool multiplies_directly(const MatmulSpec& spec, const CudaTarget& target);

// Why a grouped matmul takes our own kernel; empty if cuBLASLt is worth asking.
std::string why_not_cublas(const GroupedMatmulSpec& spec, const CudaTarget& target);

// Why attention takes the tiled path; empty if cuDNN is worth asking.
std::string why_not_cudnn(const AttentionSpec& spec, const CudaTarget& target);

// Estimates of the workspace on the path that is chosen.
int64_t estimate_workspace(const MatmulSpec& spec, const CudaTarget& target);
int64_t estimate_workspace(const GroupedMatmulSpec& spec, const CudaTarget& target);
int64_t estimate_workspace(const AssignSpec& spec);  // exact
int64_t estimate_workspace(const AttentionSpec& spec, const CudaTarget& target);

}  // namespace titan
