#include "torchtitan_cpp/compile/cuda_choice.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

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

std::string why_not_cublas(const GroupedMatmulSpec& spec, const CudaTarget& target) {
  constexpr size_t kOldestCublasForGroups =
      130300;  // 13.2 gives wrong weight gradients beside an empty group
  constexpr int64_t kAlignment = 16;
  const MatmulSpec& s = spec.each;
  if (s.a_dtype == DType::kFloat32) return "cuBLASLt has no grouped products in float32";
  if (target.capability < 90) return "cuBLASLt has grouped products only from Hopper on";
  if (target.cublas_version < kOldestCublasForGroups) return "grouped products need cuBLAS 13.3 or later";
  if (is_float8(s.a_dtype) && target.emulate_float8) return "float8 is emulated";
  // The grouped dimension needs alignment only where an operand is contiguous along it.
  const bool stacks_outputs = spec.stacking == Stacking::kOutputs;
  const bool lies_along_groups = stacks_outputs ? !s.transpose_a || s.transpose_b : s.transpose_a;
  const int64_t sizes = std::gcd(
      std::gcd(s.n, stacks_outputs ? s.m : s.k),
      lies_along_groups || is_float8(s.a_dtype) ? std::gcd(spec.sizes.alignment, spec.grouped_length()) : 0);
  if (sizes * size_of(s.a_dtype) % kAlignment != 0)
    return "cuBLASLt needs sizes that are multiples of 16 bytes";
  if (is_float8(s.a_dtype) && (s.transpose_a || !s.transpose_b) &&
      !takes_any_float8_layout(target.capability))
    return "this GPU needs float8 operands that are contiguous along k";
  return "";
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

int64_t estimate_workspace(const GroupedMatmulSpec& spec, const CudaTarget& target) {
  if (!why_not_cublas(spec, target).empty()) return 0;
  const bool is_staged = spec.each.scaling == MatmulScaling::kRowwise;
  return kMostCublasWorkspace +
         (is_staged ? signature_of(spec).outputs[0].elements() * size_of(DType::kFloat32) : 0);
}

int64_t estimate_workspace(const AssignSpec& spec) {
  return Matrix{spec.groups, ceil_div(spec.tokens, kTokensPerAssignBlock), DType::kInt32}.bytes();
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
