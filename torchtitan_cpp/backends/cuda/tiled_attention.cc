// Exact attention on cuBLASLt, for what cuDNN does not take.
//
// Tensors are packed as float32 [batch * kv_heads][position, head of the group][head_dim]. A tile of queries
// is then a range of rows, and a product over those rows sums over the group. A tile meets all its keys at
// once, so memory grows with tile x sequence, and backward needs neither the output nor the stats.
#include <algorithm>
#include <cmath>
#include <vector>

#include "torchtitan_cpp/backends/cuda/cuda_stream.h"
#include "torchtitan_cpp/backends/cuda/kernels.h"
#include "torchtitan_cpp/backends/cuda/workspace.h"

namespace titan::cuda {
namespace {

constexpr int64_t kFloatBytes = 4;
constexpr int64_t kMostQueries = 128;

struct Tile {
  int64_t first = 0;  // query
  int64_t rows = 0;
  int64_t first_key = 0;
  int64_t keys = 0;
  std::unique_ptr<Gemm> to_scores;   // query-like x key-like^T
  std::unique_ptr<Gemm> to_queries;  // score-like x key-like
  std::unique_ptr<Gemm> to_keys;     // += score-like^T x query-like
};

class TiledAttention final : public Kernel {
 public:
  TiledAttention(const Toolbox& tools, const AttentionSpec& spec)
      : spec_(spec),
        group_(spec.heads / spec.kv_heads),
        matrices_(spec.batch * spec.kv_heads),
        score_stride_(
            round_up(spec.window > 0 ? std::min(spec.window + kMostQueries, spec.kv_len) : spec.kv_len, 4)),
        scale_(static_cast<float>(1 / std::sqrt(static_cast<double>(spec.head_dim)))),
        pack_(tools.handwritten.find("pack_heads")),
        unpack_(tools.handwritten.find("unpack_heads")),
        softmax_(tools.handwritten.find("masked_softmax")),
        softmax_backward_(tools.handwritten.find("softmax_backward")) {
    const int64_t query_bytes = matrices_ * group_ * score_stride_ * kFloatBytes;
    const int64_t queries =
        std::min(std::clamp(kTiledScoreBytes / query_bytes, kFewestTiledQueries, kMostQueries), spec.q_len);
    int64_t gemm_bytes = 0;
    for (int64_t first = 0; first < spec.q_len; first += queries) {
      const Tile& tile =
          tiles_.emplace_back(plan_tile(tools.blas, first, std::min(queries, spec.q_len - first)));
      for (const Gemm* gemm : {tile.to_scores.get(), tile.to_queries.get(), tile.to_keys.get()}) {
        if (gemm != nullptr) gemm_bytes = std::max(gemm_bytes, gemm->workspace_bytes());
      }
    }
    layout_.reserve(gemm_bytes);
    const int64_t q_bytes = matrices_ * group_ * spec.q_len * spec.head_dim * kFloatBytes;
    const auto reserve = [&] {
      return Parts{layout_.reserve(q_bytes), layout_.reserve(kv_bytes()), layout_.reserve(kv_bytes()),
                   layout_.reserve(q_bytes), layout_.reserve(queries * query_bytes)};
    };
    values_ = reserve();
    if (spec.backward) gradients_ = reserve();
  }

  int64_t workspace_bytes() const override { return layout_.bytes(); }

  void launch(Stream& stream, std::span<void* const> args, void* workspace) override {
    const Launch launch{native(stream), workspace,
                        spec_.max_documents > 0 ? args[spec_.backward ? 6 : 3] : nullptr};
    repack(pack_, launch, args[0], values_.q, spec_.q_len, group_);
    repack(pack_, launch, args[1], values_.k, spec_.kv_len, 1);
    repack(pack_, launch, args[2], values_.v, spec_.kv_len, 1);
    if (spec_.backward) {
      backward(launch, args[5], args.last(3));
    } else {
      forward(launch, args[args.size() - 2], args.back());
    }
  }

 private:
  // Offsets in the workspace.
  struct Parts {
    int64_t q = 0;
    int64_t k = 0;
    int64_t v = 0;
    int64_t out = 0;
    int64_t scores = 0;
  };

  struct Launch {
    cudaStream_t stream;
    void* workspace;
    void* first_keys;

    void* at(int64_t offset) const { return advance(workspace, offset); }
    void multiply(Gemm& gemm, int64_t a, int64_t b, int64_t out) const {
      gemm.launch(stream, {.a = at(a), .b = at(b), .out = at(out), .workspace = workspace});
    }
  };

  int64_t kv_bytes() const { return matrices_ * spec_.kv_len * spec_.head_dim * kFloatBytes; }
  int64_t start_of(const Tile& tile) const { return tile.first * group_ * spec_.head_dim * kFloatBytes; }
  int64_t keys_of(const Tile& tile) const { return tile.first_key * spec_.head_dim * kFloatBytes; }

  Tile plan_tile(const Blas& blas, int64_t first, int64_t queries) const {
    const int64_t dim = spec_.head_dim;
    Tile tile{.first = first, .rows = queries * group_, .first_key = spec_.first_key(first)};
    tile.keys = spec_.kv_len - spec_.q_len + first + queries - tile.first_key;
    const GemmOperand query_like{DType::kFloat32, dim, false, spec_.q_len * group_ * dim};
    const GemmOperand key_like{DType::kFloat32, dim, false, spec_.kv_len * dim};
    const GemmOperand score_like{DType::kFloat32, score_stride_, false, tile.rows * score_stride_};
    const auto transposed = [](GemmOperand operand) {
      operand.transposed = true;
      return operand;
    };
    tile.to_scores = Gemm::plan(
        blas, {tile.rows, tile.keys, dim, query_like, transposed(key_like), score_like, matrices_});
    tile.to_queries =
        Gemm::plan(blas, {tile.rows, dim, tile.keys, score_like, key_like, query_like, matrices_});
    if (spec_.backward) {
      GemmShape shape{tile.keys, dim, tile.rows, transposed(score_like), query_like, key_like, matrices_};
      shape.accumulate = true;
      tile.to_keys = Gemm::plan(blas, shape);
    }
    return tile;
  }

  void repack(const Function& direction, const Launch& launch, void* tensor, int64_t packed, int64_t length,
              int64_t group) const {
    direction(launch.stream, blocks_for(matrices_ * length * group * spec_.head_dim), tensor,
              code_of(spec_.dtype), launch.at(packed), spec_.batch, length, spec_.kv_heads,
              group * spec_.head_dim);
  }

  void find_probabilities(const Launch& launch, const Tile& tile, void* stats) const {
    launch.multiply(*tile.to_scores, values_.q + start_of(tile), values_.k + keys_of(tile), values_.scores);
    softmax_(launch.stream, matrices_ * tile.rows, launch.at(values_.scores), launch.first_keys, stats,
             scale_, tile.first, tile.rows, tile.first_key, tile.keys, spec_.window, score_stride_,
             spec_.q_len, spec_.kv_len, spec_.kv_heads, group_);
  }

  void forward(const Launch& launch, void* out, void* stats) const {
    for (const Tile& tile : tiles_) {
      find_probabilities(launch, tile, stats);
      launch.multiply(*tile.to_queries, values_.scores, values_.v + keys_of(tile),
                      values_.out + start_of(tile));
    }
    repack(unpack_, launch, out, values_.out, spec_.q_len, group_);
  }

  void backward(const Launch& launch, void* d_out, std::span<void* const> d_qkv) const {
    repack(pack_, launch, d_out, gradients_.out, spec_.q_len, group_);
    for (const int64_t sum : {gradients_.k, gradients_.v}) {
      check_cuda(cudaMemsetAsync(launch.at(sum), 0, kv_bytes(), launch.stream), "cudaMemsetAsync");
    }
    for (const Tile& tile : tiles_) {
      const int64_t start = start_of(tile);
      const int64_t keys = keys_of(tile);
      find_probabilities(launch, tile, nullptr);
      launch.multiply(*tile.to_keys, values_.scores, gradients_.out + start, gradients_.v + keys);
      launch.multiply(*tile.to_scores, gradients_.out + start, values_.v + keys, gradients_.scores);
      softmax_backward_(launch.stream, matrices_ * tile.rows, launch.at(values_.scores),
                        launch.at(gradients_.scores), scale_, tile.keys, score_stride_);
      launch.multiply(*tile.to_queries, gradients_.scores, values_.k + keys, gradients_.q + start);
      launch.multiply(*tile.to_keys, gradients_.scores, values_.q + start, gradients_.k + keys);
    }
    repack(unpack_, launch, d_qkv[0], gradients_.q, spec_.q_len, group_);
    repack(unpack_, launch, d_qkv[1], gradients_.k, spec_.kv_len, 1);
    repack(unpack_, launch, d_qkv[2], gradients_.v, spec_.kv_len, 1);
  }

  AttentionSpec spec_;
  int64_t group_;     // query heads per key head
  int64_t matrices_;  // in each batched product
  int64_t score_stride_;
  float scale_;
  Function pack_;
  Function unpack_;
  Function softmax_;
  Function softmax_backward_;
  std::vector<Tile> tiles_;
  WorkspaceLayout layout_;
  Parts values_;
  Parts gradients_;
};

}  // namespace

std::unique_ptr<Kernel> make_tiled_attention(const Toolbox& tools, const AttentionSpec& spec) {
  return std::make_unique<TiledAttention>(tools, spec);
}

}  // namespace titan::cuda
