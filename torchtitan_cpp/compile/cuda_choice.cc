#include "torchtitan_cpp/compile/cuda_choice.h"

#include <fmt/core.h>

#include <algorithm>

#include "torchtitan_cpp/base/numbers.h"

namespace titan {
namespace {

constexpr int64_t kMostDeterministicBytes = int64_t{8} << 30;
constexpr int64_t kLargestCudnnBatch = 65535;  // beyond it cuDNN builds a plan, which then fails to launch
constexpr size_t kOldestCudnnForDocuments = 90600;  // the first with ragged stats

// On Hopper, cuDNN's deterministic backward keeps 2 bytes for each head and pair of positions.
int64_t deterministic_bytes(const AttentionSpec& s, const CudaTarget& target) {
  const bool keeps_scores = s.backward && target.deterministic && target.capability / 10 >= 9;
  return keeps_scores ? 2 * s.batch * s.heads * s.q_len * s.kv_len : 0;
}

}  // namespace

bool multiplies_directly(const MatmulSpec& s, const CudaTarget& target) {
  if (s.scaling == MatmulScaling::kNone) return true;
  if (target.emulate_float8 || s.k % kFloat8Multiple != 0 || s.n % kFloat8Multiple != 0) return false;
  const bool is_along_k = !s.transpose_a && s.transpose_b;
  if (s.scaling == MatmulScaling::kRowwise) return is_along_k && target.capability == 90;
  return is_along_k ||
         (takes_any_float8_layout(target.capability) && (!s.transpose_a || s.m % kFloat8Multiple == 0));
}

std::string why_not_cudnn(const AttentionSpec& spec, const CudaTarget& target) {
  if (spec.dtype != DType::kBFloat16) return "cuDNN has no float32 attention";
  if (spec.batch > kLargestCudnnBatch)
    return fmt::format("cuDNN takes at most {} sequences", kLargestCudnnBatch);
  if (spec.max_documents == 0) {
    const int64_t bytes = deterministic_bytes(spec, target);
    if (bytes <= kMostDeterministicBytes) return "";
    return fmt::format("cuDNN's deterministic backward would need {}", format_bytes(bytes));
  }
  if (spec.max_documents > kLargestCudnnBatch) {
    return fmt::format(
        "cuDNN takes at most {} documents; set training.max_documents_per_sequence to {} or less",
        kLargestCudnnBatch, kLargestCudnnBatch / spec.batch);
  }
  if (target.cudnn_version < kOldestCudnnForDocuments)
    return "cuDNN packs documents only from version 9.6 on";
  // In these cases cuDNN refuses packed stats, or sizes its workspace as if every document had full length.
  const int generation = target.capability / 10;
  if (generation != 9 && generation != 10) return "cuDNN packs documents only on Hopper and B200-class GPUs";
  if (spec.backward && spec.head_dim % 16 != 0)
    return "cuDNN packs documents only if 16 divides the head size";
  if (spec.backward && target.deterministic) return "cuDNN's deterministic backward cannot pack documents";
  return "";
}

int64_t estimate_workspace(const MatmulSpec& s, const CudaTarget& target) {
  return kMostCublasWorkspace + (multiplies_directly(s, target) ? 0 : 2 * (s.m + s.n) * s.k + 4 * s.m * s.n);
}

int64_t estimate_workspace(const AttentionSpec& s, const CudaTarget& target) {
  const int64_t queries = Matrix{s.batch * s.q_len, s.heads * s.head_dim}.bytes();
  const int64_t keys = Matrix{s.batch * s.kv_len, s.kv_heads * s.head_dim}.bytes();
  if (!why_not_cudnn(s, target).empty()) {
    const int64_t scores =
        std::max(kTiledScoreBytes, Matrix{kFewestTiledQueries * s.batch * s.heads, s.kv_len}.bytes());
    return kMostCublasWorkspace + (s.backward ? 2 : 1) * (2 * queries + 2 * keys + scores);
  }
  // The queries' gradient in float32, and the keys' and values' in bfloat16 for each query head.
  return s.backward ? queries + keys * (s.heads / s.kv_heads) + deterministic_bytes(s, target) : 0;
}

}  // namespace titan
