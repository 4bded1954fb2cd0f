// A product's output is cut into tiles, and one thread computes each. No sum is shared between threads, so
// the order in which they take tiles cannot change a bit.
#include <algorithm>
#include <map>

#include "torchtitan_cpp/backends/cpu/blocks.h"
#include "torchtitan_cpp/backends/cpu/gemm.h"
#include "torchtitan_cpp/backends/cpu/matmul_parts.h"
#include "torchtitan_cpp/backends/cpu/operations.h"
#include "torchtitan_cpp/backends/cpu/threads.h"
#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/numbers.h"

namespace titan::cpu {
namespace {

struct Tiling {
  Cut rows;
  Cut cols;

  int64_t count() const { return rows.count() * cols.count(); }
  Piece rows_of(int64_t tile) const { return rows.piece(tile / cols.count()); }
  Piece cols_of(int64_t tile) const { return cols.piece(tile % cols.count()); }
};

// Each tile reads its own panels of both operands, so tiles are as large and as square as the threads allow.
Tiling choose_tiling(const MatmulSpec& spec, int64_t longest_side) {
  constexpr int64_t kLeastMultiplies = 1 << 19;  // a smaller tile is not worth sharing
  int64_t row_pieces = ceil_div(spec.m, longest_side);
  int64_t col_pieces = ceil_div(spec.n, longest_side);
  while (true) {
    const Tiling tiling{Cut(spec.m, row_pieces), Cut(spec.n, col_pieces)};
    const int64_t rows = tiling.rows.longest();
    const int64_t cols = tiling.cols.longest();
    const bool small = std::max(rows, cols) <= 2 * kPieceMultiple || rows * cols * spec.k < kLeastMultiplies;
    if (small || keeps_threads_busy(tiling.count())) return tiling;
    ++(rows >= cols ? row_pieces : col_pieces);
  }
}

struct Arguments {
  Arguments(const MatmulSpec& spec, std::span<void* const> args)
      : a(args[0], spec.m, spec.k, spec.a_dtype, spec.transpose_a),
        b(args[1], spec.k, spec.n, spec.b_dtype, spec.transpose_b),
        out{args.back(), spec.n, spec.out_dtype} {
    if (spec.has_addend) addend = {args[args.size() - 2], spec.n, spec.out_dtype};
    if (spec.scaling == MatmulScaling::kNone) return;
    a_factors = static_cast<const float*>(args[2]);
    b_factors = static_cast<const float*>(args[3]);
  }

  MatmulOperand a;
  MatmulOperand b;
  Block out;
  Block addend;
  const float* a_factors = nullptr;
  const float* b_factors = nullptr;
};

// Multiplies float32 where it lies.
class DirectMatmul : public CpuKernel {
 public:
  explicit DirectMatmul(const MatmulSpec& spec) : spec_(spec), tiling_(choose_tiling(spec, kLongestSide)) {}

  void run(std::span<void* const> args, void* /*workspace*/) override {
    const Arguments arguments(spec_, args);
    parallel_for(tiling_.count(), [&](int64_t tile, int /*thread*/) {
      const Piece rows = tiling_.rows_of(tile);
      const Piece cols = tiling_.cols_of(tile);
      gemm_float32({rows.size, cols.size, spec_.k, spec_.transpose_a, spec_.transpose_b, spec_.accumulate},
                   arguments.a.at(rows.start, 0), arguments.b.at(0, cols.start),
                   arguments.out.at(rows.start, cols.start));
      if (!spec_.has_addend) return;
      add_block(arguments.addend.at(rows.start, cols.start), arguments.out.at(rows.start, cols.start),
                rows.size, cols.size);
    });
  }

 private:
  static constexpr int64_t kLongestSide = 1024;

  MatmulSpec spec_;
  Tiling tiling_;
};

// Widens narrow operands, which is exact, to the narrowest type that the CPU multiplies: in panels, unless
// the product does so itself. A tile is summed in float32 in the workspace, then scaled, then rounded or
// added to the output.
class WideningMatmul : public CpuKernel {
 public:
  explicit WideningMatmul(const MatmulSpec& spec)
      : spec_(spec),
        tiling_(choose_tiling(spec, kLongestSide)),
        depth_(spec.k, ceil_div(spec.k, kLongestDepth)),
        panel_type_(has_bfloat16_hardware() ? DType::kBFloat16 : DType::kFloat32),
        a_bytes_(panel_bytes(tiling_.rows)),
        b_bytes_(panel_bytes(tiling_.cols)),
        sums_bytes_(aligned_bytes({tiling_.rows.longest(), tiling_.cols.longest()})) {
    if (panel_type_ == DType::kBFloat16) plan_bfloat16_products();
  }

  int64_t workspace_bytes() const override { return thread_count() * bytes_per_thread(); }

  void run(std::span<void* const> args, void* workspace) override {
    const Arguments arguments(spec_, args);
    parallel_for(tiling_.count(), [&](int64_t tile, int thread) {
      const Piece rows = tiling_.rows_of(tile);
      const Piece cols = tiling_.cols_of(tile);
      std::byte* buffers = static_cast<std::byte*>(workspace) + thread * bytes_per_thread();
      write_tile(arguments, rows, cols, sum_tile(arguments, rows, cols, buffers));
    });
  }

 private:
  static constexpr int64_t kLongestSide = 512;
  static constexpr int64_t kLongestDepth = 1024;
  static constexpr int64_t kAlignment = 256;

  static int64_t aligned_bytes(const Matrix& matrix) { return round_up(matrix.bytes(), kAlignment); }
  bool needs_panels() const { return panel_type_ == DType::kBFloat16 || !gemm_widens_operands(); }
  int64_t panel_bytes(const Cut& side) const {
    return needs_panels() ? aligned_bytes({side.longest(), depth_.longest(), panel_type_}) : 0;
  }
  int64_t bytes_per_thread() const { return a_bytes_ + b_bytes_ + sums_bytes_ + scratch_bytes_; }

  GemmShape shape_of(int64_t rows, int64_t cols, int64_t panel) const {
    return {rows, cols, depth_.piece(panel).size, spec_.transpose_a, spec_.transpose_b, panel > 0};
  }

  void plan_bfloat16_products() {
    for (const int64_t rows : {tiling_.rows.longest(), tiling_.rows.shortest()}) {
      for (const int64_t cols : {tiling_.cols.longest(), tiling_.cols.shortest()}) {
        for (int64_t panel = 0; panel < depth_.count(); ++panel) {
          const GemmShape shape = shape_of(rows, cols, panel);
          const BFloat16Gemm& gemm = bfloat16_gemms_.try_emplace(shape, shape).first->second;
          scratch_bytes_ = std::max(scratch_bytes_, round_up(gemm.scratch_bytes(), kAlignment));
        }
      }
    }
  }

  Block sum_tile(const Arguments& arguments, Piece rows, Piece cols, std::byte* buffers) const {
    const Block sums{buffers + a_bytes_ + b_bytes_, cols.size};
    if (!needs_panels()) {
      gemm_float32({rows.size, cols.size, spec_.k, spec_.transpose_a, spec_.transpose_b},
                   arguments.a.at(rows.start, 0), arguments.b.at(0, cols.start), sums);
      return sums;
    }
    for (int64_t panel = 0; panel < depth_.count(); ++panel) {
      const Block a = arguments.a.copy(rows, depth_.piece(panel), buffers, panel_type_);
      const Block b = arguments.b.copy(depth_.piece(panel), cols, buffers + a_bytes_, panel_type_);
      const GemmShape shape = shape_of(rows.size, cols.size, panel);
      if (panel_type_ == DType::kBFloat16) {
        bfloat16_gemms_.at(shape).run(a.data, b.data, sums.data, buffers + a_bytes_ + b_bytes_ + sums_bytes_);
      } else {
        gemm_float32(shape, a, b, sums);
      }
    }
    return sums;
  }

  void write_tile(const Arguments& arguments, Piece rows, Piece cols, const Block& sums) const {
    if (spec_.scaling != MatmulScaling::kNone) {
      const bool rowwise = spec_.scaling == MatmulScaling::kRowwise;
      scale_block(sums, rows.size, cols.size, arguments.a_factors + (rowwise ? rows.start : 0),
                  arguments.b_factors + (rowwise ? cols.start : 0), rowwise);
    }
    if (spec_.has_addend) add_block(arguments.addend.at(rows.start, cols.start), sums, rows.size, cols.size);
    const Block out = arguments.out.at(rows.start, cols.start);
    if (spec_.accumulate) {
      add_block(sums, out, rows.size, cols.size);
    } else {
      convert_block(sums, out, rows.size, cols.size);
    }
  }

  MatmulSpec spec_;
  Tiling tiling_;
  Cut depth_;
  DType panel_type_;
  // Each thread's part of the workspace, in order.
  int64_t a_bytes_;
  int64_t b_bytes_;
  int64_t sums_bytes_;
  int64_t scratch_bytes_ = 0;
  std::map<GemmShape, BFloat16Gemm> bfloat16_gemms_;
};

}  // namespace

std::unique_ptr<CpuKernel> make_kernel(const MatmulSpec& spec) {
  const bool scaled = spec.scaling != MatmulScaling::kNone;
  const bool operands_fit =
      scaled ? is_float8(spec.a_dtype) && is_float8(spec.b_dtype) : spec.a_dtype == spec.b_dtype;
  const bool needs_float32_out = spec.accumulate || spec.a_dtype == DType::kFloat32;
  check(operands_fit && (spec.out_dtype == DType::kFloat32 || !needs_float32_out), "invalid types in {}",
        describe(spec));
  if (spec.a_dtype == DType::kFloat32) return std::make_unique<DirectMatmul>(spec);
  return std::make_unique<WideningMatmul>(spec);
}

}  // namespace titan::cpu
