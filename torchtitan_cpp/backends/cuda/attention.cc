// Attention on cuDNN, and the choice between that and the tiled path.
//
// Forward and backward choose apart, so the stats depend on the spec alone. They are each query's
// log-sum-exp: [batch, heads, q_len] without documents, and [batch * q_len, heads] with them, as cuDNN's
// ragged form needs.
#include <algorithm>
#include <cmath>
#include <vector>

#include "torchtitan_cpp/backends/cuda/cuda_stream.h"
#include "torchtitan_cpp/backends/cuda/kernels.h"
#include "torchtitan_cpp/backends/cuda/workspace.h"
#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/log.h"

namespace titan::cuda {
namespace {

constexpr int64_t kTensorAlignment = 16;
constexpr int64_t kCudnnTile = 128;  // its backward may touch whole tiles of its workspace
// Before it, Hopper's ragged backward may read its workspace before writing it, and give NaN.
constexpr size_t kFirstCudnnToClearWorkspace = 91800;

SdpaLayout token_major(int64_t batch, int64_t heads, int64_t length, int64_t features) {
  return {{batch, heads, length, features}, {length * heads * features, features, heads * features, 1}};
}

// With documents, each is one entry of a ragged batch.
SdpaProblem problem_of(const AttentionSpec& s, const Gpu& gpu) {
  const bool ragged = s.max_documents > 0;
  const int64_t batch = ragged ? s.max_documents : s.batch;
  // Ragged lengths are only bounds. Told of a single query, cuDNN writes the stats of one head in each group.
  const int64_t least = ragged ? 2 : 1;
  const int64_t q_len = std::max(s.q_len, least);
  const SdpaLayout head_major_stats{{batch, s.heads, q_len, 1}, {s.heads * q_len, q_len, 1, 1}};
  return {.q = token_major(batch, s.heads, q_len, s.head_dim),
          .kv = token_major(batch, s.kv_heads, std::max(s.kv_len, least), s.head_dim),
          .stats = ragged ? token_major(batch, s.heads, q_len, 1) : head_major_stats,
          .scale = static_cast<float>(1 / std::sqrt(static_cast<double>(s.head_dim))),
          .bottom_right = s.q_len != s.kv_len,
          .window = s.window,
          .backward = s.backward,
          .deterministic = gpu.options().deterministic,
          .ragged = ragged,
          .total_queries = round_up(s.batch * s.q_len, kCudnnTile),
          .total_keys = round_up(s.batch * s.kv_len, kCudnnTile),
          .capability = gpu.capability()};
}

class CudnnAttention final : public Kernel {
 public:
  CudnnAttention(const Toolbox& tools, const AttentionSpec& spec, std::unique_ptr<SdpaPlan> plan)
      : spec_(spec),
        plan_(std::move(plan)),
        list_documents_(tools.handwritten.find("list_documents")),
        clears_workspace_(spec.backward && tools.gpu.capability() / 10 == 9 &&
                          tools.cudnn.version() < kFirstCudnnToClearWorkspace) {
    layout_.reserve(plan_->workspace_bytes());
    if (spec.max_documents == 0) return;
    for (const SdpaPort port : {kQLengths, kKvLengths, kQOffsets, kKvOffsets, kStatsOffsets}) {
      lists_.emplace_back(port, layout_.reserve((spec.max_documents + 1) * int64_t{sizeof(int64_t)}));
    }
  }

  int64_t workspace_bytes() const override { return layout_.bytes(); }

  void launch(Stream& stream, std::span<void* const> args, void* workspace) override {
    if (spec_.backward) {
      bind({kQ, kK, kV, kOut, kStats, kOutGradient}, args);
      bind({kQGradient, kKGradient, kVGradient}, args.last(3));
    } else {
      bind({kQ, kK, kV}, args);
      bind({kOut, kStats}, args.last(2));
    }
    if (spec_.max_documents > 0) pack_documents(native(stream), args[spec_.backward ? 6 : 3], workspace);
    plan_->launch(native(stream), pointers_, workspace);
  }

 private:
  void bind(std::initializer_list<SdpaPort> ports, std::span<void* const> args) {
    size_t next = 0;
    for (const SdpaPort port : ports) {
      check(is_aligned(args[next], kTensorAlignment), "an argument of attention is not aligned to 16 bytes");
      pointers_[port] = args[next++];
    }
  }

  void pack_documents(cudaStream_t stream, void* first_keys, void* workspace) {
    const AttentionSpec& s = spec_;
    for (const auto& [port, offset] : lists_) pointers_[port] = advance(workspace, offset);
    list_documents_(stream, 1, first_keys, pointers_[kQLengths], pointers_[kKvLengths], pointers_[kQOffsets],
                    pointers_[kKvOffsets], pointers_[kStatsOffsets], s.batch, s.q_len, s.kv_len, s.heads,
                    s.kv_heads, s.head_dim, s.max_documents);
    if (clears_workspace_)
      check_cuda(cudaMemsetAsync(workspace, 0, plan_->workspace_bytes(), stream), "cudaMemsetAsync");
    if (!s.backward || s.q_len == s.kv_len) return;
    // Keys of documents that end before the first query are in no entry, so cuDNN leaves their gradients
    // alone.
    const Matrix keys{s.batch * s.kv_len, s.kv_heads * s.head_dim, s.dtype};
    for (const SdpaPort port : {kKGradient, kVGradient}) {
      check_cuda(cudaMemsetAsync(pointers_[port], 0, keys.bytes(), stream), "cudaMemsetAsync");
    }
  }

  AttentionSpec spec_;
  std::unique_ptr<SdpaPlan> plan_;
  Function list_documents_;
  bool clears_workspace_;
  WorkspaceLayout layout_;
  std::vector<std::pair<SdpaPort, int64_t>> lists_;  // where each is in the workspace
  SdpaPointers pointers_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Toolbox& tools, const AttentionSpec& spec) {
  std::string why_not = why_not_cudnn(spec, tools.target());
  if (why_not.empty()) {
    if (std::unique_ptr<SdpaPlan> plan = tools.cudnn.plan(problem_of(spec, tools.gpu), why_not))
      return std::make_unique<CudnnAttention>(tools, spec, std::move(plan));
  }
  log_warning("{} takes the exact but slow tiled path: {}", describe(spec), why_not);
  return make_tiled_attention(tools, spec);
}

}  // namespace titan::cuda
