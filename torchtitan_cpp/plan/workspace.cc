#include "torchtitan_cpp/plan/workspace.h"

#include <algorithm>

#include "torchtitan_cpp/backends/cpu/cpu_device.h"
#include "torchtitan_cpp/compile/cuda_source.h"
#include "torchtitan_cpp/device/gpu_peaks.h"

namespace titan {
namespace {

// These follow the choices in backends/cuda, which cannot be asked without a GPU.
constexpr int64_t kCublasBytes = int64_t{32} << 20;
constexpr int64_t kTiledScoreBytes = int64_t{128} << 20;
constexpr int64_t kMostDeterministicBytes = int64_t{8} << 30;
constexpr int64_t kLargestCudnnBatch = 65535;

int64_t own_cuda_bytes(const KernelSpec& spec) {
  if (const auto* program = std::get_if<RowProgram>(&spec))
    return generate_cuda_source(*program, "planned").workspace_bytes;
  const auto* scatter = std::get_if<ScatterAddSpec>(&spec);
  return scatter == nullptr ? 0 : 2 * scatter->rows.rows * size_of(DType::kInt32);
}

// Float8 that the tensor cores do not take is copied, and multiplied into float32.
int64_t matmul_bytes(const MatmulSpec& s, const JobConfig& config, const DeviceInfo& gpu) {
  const bool is_blackwell = gpu.peak_flops >= peak_flops_of("NVIDIA B200");
  const bool is_staged = is_float8(s.a_dtype) && (config.float8.emulate || s.k % 16 != 0 || s.n % 16 != 0 ||
                                                  (s.scaling == MatmulScaling::kRowwise && is_blackwell));
  return kCublasBytes + (is_staged ? 2 * (s.m + s.n) * s.k + 4 * s.m * s.n : 0);
}

int64_t attention_bytes(const AttentionSpec& s, const JobConfig& config, const DeviceInfo& gpu) {
  const int64_t queries = Matrix{s.batch * s.q_len, s.heads * s.head_dim}.bytes();
  const int64_t keys = Matrix{s.batch * s.kv_len, s.kv_heads * s.head_dim}.bytes();
  const bool repeats = s.backward && config.debug.deterministic;
  const int64_t to_repeat = repeats ? 2 * s.batch * s.heads * s.q_len * s.kv_len : 0;
  const bool is_tiled = s.dtype == DType::kFloat32 || to_repeat > kMostDeterministicBytes ||
                        std::max(s.batch, s.max_documents) > kLargestCudnnBatch ||
                        (s.max_documents > 0 && (repeats || !gpu.has_float8));
  if (is_tiled) {
    const int64_t scores = std::max(kTiledScoreBytes, Matrix{32 * s.batch * s.heads, s.kv_len}.bytes());
    return kCublasBytes + (s.backward ? 2 : 1) * (2 * queries + 2 * keys + scores);
  }
  // The queries' gradient in float32, and the keys' and values' in bfloat16 for each query head.
  return s.backward ? queries + keys * (s.heads / s.kv_heads) + to_repeat : 0;
}

// Row programs are interpreted here, which needs a few kilobytes more than generated code does.
int64_t cpu_bytes(const Catalog& catalog, int ranks_per_node) {
  std::vector<KernelRequest> requests;
  for (const CatalogEntry& entry : catalog.entries()) {
    if (const auto* spec = std::get_if<KernelSpec>(&entry.work)) requests.push_back({*spec, entry.name});
  }
  const auto device = cpu::create_device({.local_size = ranks_per_node});
  CompileReport report;
  int64_t bytes = 0;
  for (const auto& kernel : device->prepare(requests, {}, report))
    bytes = std::max(bytes, kernel->workspace_bytes());
  return bytes;
}

}  // namespace

Workspace workspace_of(const JobPlan& plan, const Cluster& cluster) {
  if (cluster.is_cpu()) return {cpu_bytes(plan.catalog(), cluster.ranks_per_node)};
  const DeviceInfo gpu = cluster.device();
  int64_t own = 0;
  int64_t library = 0;
  for (const CatalogEntry& entry : plan.catalog().entries()) {
    if (const auto* matmul = kernel_as<MatmulSpec>(entry.work)) {
      library = std::max(library, matmul_bytes(*matmul, plan.config(), gpu));
    } else if (const auto* attention = kernel_as<AttentionSpec>(entry.work)) {
      library = std::max(library, attention_bytes(*attention, plan.config(), gpu));
    } else if (const auto* spec = std::get_if<KernelSpec>(&entry.work)) {
      own = std::max(own, own_cuda_bytes(*spec));
    }
  }
  return {own, std::max<int64_t>(library - own, 0)};
}

}  // namespace titan
