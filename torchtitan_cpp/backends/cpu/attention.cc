// Shares attention out among threads, and moves each head to and from the dense float32 that tiles work on.
//
// A group is one key head of one sequence, with its query heads. A task is a group, or, when groups are too
// few to occupy the threads, every `parts`-th tile of one. The parts' d_k and d_v are then added in order.
#include <algorithm>
#include <cstring>

#include "torchtitan_cpp/backends/cpu/attention_tiles.h"
#include "torchtitan_cpp/backends/cpu/blocks.h"
#include "torchtitan_cpp/backends/cpu/operations.h"
#include "torchtitan_cpp/backends/cpu/threads.h"
#include "torchtitan_cpp/base/numbers.h"

namespace titan::cpu {
namespace {

struct AttentionArguments {
  AttentionArguments(const AttentionSpec& spec, std::span<void* const> args) {
    size_t next = 0;
    const auto take = [&](int64_t heads) { return Block{args[next++], heads * spec.head_dim, spec.dtype}; };
    const auto take_mask = [&] {
      if (spec.max_documents > 0) first_keys = static_cast<const int32_t*>(args[next++]);
    };
    q = take(spec.heads);
    k = take(spec.kv_heads);
    v = take(spec.kv_heads);
    if (!spec.backward) take_mask();
    out = take(spec.heads);
    stats = static_cast<float*>(args[next++]);
    if (!spec.backward) return;
    d_out = take(spec.heads);
    take_mask();
    d_q = take(spec.heads);
    d_k = take(spec.kv_heads);
    d_v = take(spec.kv_heads);
  }

  Block q, k, v, out, d_out, d_q, d_k, d_v;
  float* stats = nullptr;  // [batch][head][query]
  const int32_t* first_keys = nullptr;
};

class AttentionKernel : public CpuKernel {
 public:
  explicit AttentionKernel(const AttentionSpec& spec)
      : spec_(spec),
        width_(round_up(spec.head_dim, kWidthMultiple)),
        groups_(spec.batch * spec.kv_heads),
        heads_per_group_(spec.heads / spec.kv_heads),
        tiles_per_group_(heads_per_group_ * ceil_div(spec.q_len, kTileQueries)) {
    while (parts_ < tiles_per_group_ && !keeps_threads_busy(groups_ * parts_)) ++parts_;
  }

  int64_t workspace_bytes() const override {
    const int64_t slots = has_partial_sums() ? groups_ * parts_ : thread_count();
    return slots * slot_floats() * size_of(DType::kFloat32);
  }

  void run(std::span<void* const> args, void* workspace) override {
    const AttentionArguments arguments(spec_, args);
    parallel_for(groups_ * parts_, [&](int64_t task, int thread) {
      const int64_t group = task / parts_;
      QueryTile tile = tile_in(workspace, has_partial_sums() ? task : thread);
      load_group(arguments, group, tile);
      for (int64_t index = task % parts_; index < tiles_per_group_; index += parts_) {
        run_tile(arguments, group, index, tile);
      }
      if (spec_.backward && !has_partial_sums()) store_key_gradients(arguments, group, tile);
    });
    if (!has_partial_sums()) return;
    parallel_for(groups_, [&](int64_t group, int /*thread*/) {
      const QueryTile total = tile_in(workspace, group * parts_);
      for (int64_t part = 1; part < parts_; ++part) {
        const QueryTile partial = tile_in(workspace, group * parts_ + part);
        add_block(dense(partial.d_k), dense(total.d_k), spec_.kv_len, width_);
        add_block(dense(partial.d_v), dense(total.d_v), spec_.kv_len, width_);
      }
      store_key_gradients(arguments, group, total);
    });
  }

 private:
  bool has_partial_sums() const { return spec_.backward && parts_ > 1; }
  Block dense(float* data) const { return {data, width_}; }

  int64_t slot_floats() const {
    return tile_scratch_floats(width_) + (spec_.backward ? 4 : 2) * (kTileQueries + spec_.kv_len) * width_;
  }

  // Lays a tile's matrices out in one slot of the workspace.
  QueryTile tile_in(void* workspace, int64_t slot) const {
    QueryTile tile{.head_dim = spec_.head_dim, .width = width_};
    tile.scratch = static_cast<float*>(workspace) + slot * slot_floats();
    tile.q = tile.scratch + tile_scratch_floats(width_);
    tile.out = tile.q + kTileQueries * width_;
    tile.k = tile.out + kTileQueries * width_;
    tile.v = tile.k + spec_.kv_len * width_;
    if (spec_.backward) {
      tile.d_out = tile.v + spec_.kv_len * width_;
      tile.d_q = tile.d_out + kTileQueries * width_;
      tile.d_k = tile.d_q + kTileQueries * width_;
      tile.d_v = tile.d_k + spec_.kv_len * width_;
    }
    return tile;
  }

  Block key_head(const Block& matrix, int64_t group) const {
    return matrix.at(group / spec_.kv_heads * spec_.kv_len, group % spec_.kv_heads * spec_.head_dim);
  }

  void load_group(const AttentionArguments& arguments, int64_t group, const QueryTile& tile) const {
    std::memset(tile.scratch, 0, slot_floats() * sizeof(float));  // for the padding, d_k and d_v
    convert_block(key_head(arguments.k, group), dense(tile.k), spec_.kv_len, spec_.head_dim);
    convert_block(key_head(arguments.v, group), dense(tile.v), spec_.kv_len, spec_.head_dim);
  }

  void store_key_gradients(const AttentionArguments& arguments, int64_t group, const QueryTile& tile) const {
    convert_block(dense(tile.d_k), key_head(arguments.d_k, group), spec_.kv_len, spec_.head_dim);
    convert_block(dense(tile.d_v), key_head(arguments.d_v, group), spec_.kv_len, spec_.head_dim);
  }

  void set_key_ranges(const AttentionArguments& arguments, int64_t sequence, int64_t first_query,
                      QueryTile& tile) const {
    for (int64_t lane = 0; lane < kTileQueries; ++lane) {
      const int64_t query = first_query + std::min(lane, tile.queries - 1);
      const auto last = static_cast<int32_t>(query + spec_.kv_len - spec_.q_len);
      tile.last_keys[lane] = last;
      const int32_t document =
          arguments.first_keys != nullptr ? arguments.first_keys[sequence * spec_.q_len + query] : 0;
      tile.first_keys[lane] = std::clamp(document, static_cast<int32_t>(spec_.first_key(query)), last);
    }
  }

  void run_tile(const AttentionArguments& arguments, int64_t group, int64_t index, QueryTile& tile) const {
    const int64_t sequence = group / spec_.kv_heads;
    const int64_t head = group % spec_.kv_heads * heads_per_group_ + index % heads_per_group_;
    const int64_t first_query = index / heads_per_group_ * kTileQueries;
    tile.queries = std::min(kTileQueries, spec_.q_len - first_query);
    tile.stats = arguments.stats + (sequence * spec_.heads + head) * spec_.q_len + first_query;
    set_key_ranges(arguments, sequence, first_query, tile);

    const int64_t row = sequence * spec_.q_len + first_query;
    const int64_t col = head * spec_.head_dim;
    const auto load = [&](const Block& from, float* to) {
      convert_block(from.at(row, col), dense(to), tile.queries, spec_.head_dim);
    };
    load(arguments.q, tile.q);
    if (spec_.backward) {
      load(arguments.out, tile.out);
      load(arguments.d_out, tile.d_out);
      attend_backward(tile);
      convert_block(dense(tile.d_q), arguments.d_q.at(row, col), tile.queries, spec_.head_dim);
    } else {
      attend_forward(tile);
      convert_block(dense(tile.out), arguments.out.at(row, col), tile.queries, spec_.head_dim);
    }
  }

  AttentionSpec spec_;
  int64_t width_;
  int64_t groups_;
  int64_t heads_per_group_;
  int64_t tiles_per_group_;
  int64_t parts_ = 1;
};

}  // namespace

std::unique_ptr<CpuKernel> make_kernel(const AttentionSpec& spec) {
  return std::make_unique<AttentionKernel>(spec);
}

}  // namespace titan::cpu
