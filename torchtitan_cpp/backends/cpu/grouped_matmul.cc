// Each group's product is cut into tiles once the offsets are there, and one thread computes each, in
// float32. The cuts depend on the group's own sizes alone, so spare rows change no bit.
#include <cstring>

#include "torchtitan_cpp/backends/cpu/gemm.h"
#include "torchtitan_cpp/backends/cpu/matmul_parts.h"
#include "torchtitan_cpp/backends/cpu/operations.h"
#include "torchtitan_cpp/backends/cpu/threads.h"
#include "torchtitan_cpp/base/error.h"

namespace titan::cpu {
namespace {

class GroupedMatmul : public CpuKernel {
 public:
  explicit GroupedMatmul(const GroupedMatmulSpec& spec) : spec_(spec), each_(spec.each) {}

  int64_t workspace_bytes() const override {
    return is_direct() ? 0 : thread_count() * kBuffers * kBufferBytes;
  }

  void run(std::span<void* const> args, void* workspace) override {
    const std::vector<Tile> tiles = list_tiles(
        {static_cast<const int32_t*>(args[spec_.offsets_input()]), static_cast<size_t>(spec_.groups + 1)});
    parallel_for(std::ssize(tiles), [&](int64_t index, int thread) {
      const Tile& tile = tiles[index];
      const Block out = Block{args.back(), each_.n, each_.out_dtype}.at(tile.out_row, tile.cols.start);
      if (tile.terms.size > 0) {
        compute(
            tile, args, out,
            is_direct() ? nullptr : static_cast<std::byte*>(workspace) + thread * kBuffers * kBufferBytes);
      } else if (!each_.accumulate) {
        std::memset(out.data, 0, Matrix{tile.rows.size, each_.n, each_.out_dtype}.bytes());
      }
    });
  }

 private:
  static constexpr int64_t kLongestSide = 512;
  static constexpr int64_t kBuffers = 3;  // of a thread: the sums, and a panel of each operand
  static constexpr int64_t kBufferBytes = kLongestSide * kLongestSide * sizeof(float);

  // Without terms, it is whole rows that no group has.
  struct Tile {
    int64_t group = 0;
    Piece rows;   // of `a`
    Piece cols;   // of the output
    Piece terms;  // along `a`
    int64_t out_row = 0;
  };

  bool is_direct() const { return each_.a_dtype == DType::kFloat32; }

  std::vector<Tile> list_tiles(std::span<const int32_t> offsets) const {
    check(offsets[0] == 0 && std::ranges::is_sorted(offsets) && offsets.back() <= spec_.grouped_length(),
          "bad offsets for {}", describe(spec_));
    std::vector<Tile> tiles;
    const auto add = [&](int64_t group, Piece rows, Piece terms, int64_t out_row) {
      if (rows.size == 0) return;
      const Cut down(rows.size, ceil_div(rows.size, kLongestSide));
      const Cut across(each_.n, terms.size > 0 ? ceil_div(each_.n, kLongestSide) : 1);
      for (int64_t i = 0; i < down.count() * across.count(); ++i) {
        const auto [first, size] = down.piece(i / across.count());
        tiles.push_back(
            {group, {rows.start + first, size}, across.piece(i % across.count()), terms, out_row + first});
      }
    };
    const bool stacks_outputs = spec_.stacking == Stacking::kOutputs;
    for (int64_t group = 0; group < spec_.groups; ++group) {
      const Piece own{offsets[group], offsets[group + 1] - offsets[group]};
      stacks_outputs ? add(group, {0, each_.m}, own, group * each_.m)
                     : add(group, own, {0, each_.k}, own.start);
    }
    if (!stacks_outputs) add(0, {offsets.back(), each_.m - offsets.back()}, {}, offsets.back());
    return tiles;
  }

  void compute(const Tile& tile, std::span<void* const> args, const Block& out, std::byte* buffers) const {
    const auto& [group, rows, cols, terms, out_row] = tile;
    const MatmulOperand a(args[0], each_.m, each_.k, each_.a_dtype, each_.transpose_a);
    const MatmulOperand b(args[1], spec_.b_rows(), spec_.b_cols(), each_.b_dtype, each_.transpose_b);
    const int64_t b_row = spec_.stacking == Stacking::kDepth ? group * each_.k : terms.start;
    const Piece b_cols{cols.start + (spec_.stacking == Stacking::kColumns ? group * each_.n : 0), cols.size};
    const Block sums = is_direct() ? out : Block{buffers, cols.size};
    const bool needs_panels = !is_direct() && !gemm_widens_operands();
    const Cut depth(terms.size, needs_panels ? ceil_div(terms.size, kLongestSide) : 1);
    for (int64_t panel = 0; panel < depth.count(); ++panel) {
      const auto [first, size] = depth.piece(panel);
      const GemmShape shape{
          rows.size,         cols.size,         size,
          each_.transpose_a, each_.transpose_b, panel > 0 || (is_direct() && each_.accumulate)};
      if (needs_panels) {
        gemm_float32(
            shape, a.copy(rows, {terms.start + first, size}, buffers + kBufferBytes, DType::kFloat32),
            b.copy({b_row + first, size}, b_cols, buffers + 2 * kBufferBytes, DType::kFloat32), sums);
      } else {
        gemm_float32(shape, a.at(rows.start, terms.start), b.at(b_row, b_cols.start), sums);
      }
    }
    if (each_.scaling != MatmulScaling::kNone) {
      const bool rowwise = each_.scaling == MatmulScaling::kRowwise;
      scale_block(sums, rows.size, cols.size, static_cast<const float*>(args[2]) + (rowwise ? rows.start : 0),
                  static_cast<const float*>(args[3]) + (rowwise ? b_cols.start : 0), rowwise);
    }
    if (each_.has_addend)
      add_block(Block{args[args.size() - 2], each_.n, each_.out_dtype}.at(out_row, cols.start), sums,
                rows.size, cols.size);
    if (!is_direct()) (each_.accumulate ? add_block : convert_block)(sums, out, rows.size, cols.size);
  }

  GroupedMatmulSpec spec_;
  MatmulSpec each_;
};

}  // namespace

std::unique_ptr<CpuKernel> make_kernel(const GroupedMatmulSpec& spec) {
  return std::make_unique<GroupedMatmul>(spec);
}

}  // namespace titan::cpu
