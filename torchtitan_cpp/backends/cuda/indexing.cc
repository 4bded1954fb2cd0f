// Gather, scatter-add and zero.
#include "torchtitan_cpp/backends/cuda/cuda_stream.h"
#include "torchtitan_cpp/backends/cuda/kernels.h"
#include "torchtitan_cpp/backends/cuda/workspace.h"

namespace titan::cuda {
namespace {

constexpr int64_t kWarpThreads = 32;
constexpr int64_t kVectorBytes = 16;

class Gather final : public Kernel {
 public:
  Gather(const Toolbox& tools, const GatherSpec& spec)
      : spec_(spec),
        by_vectors_(tools.handwritten.find("gather_vectors")),
        by_words_(tools.handwritten.find("gather_words")),
        by_bytes_(tools.handwritten.find("gather_bytes")) {}

  void launch(Stream& stream, std::span<void* const> args, void* /*workspace*/) override {
    const int64_t row_bytes = spec_.table.cols * size_of(spec_.table.dtype);
    if (const int64_t cols = spec_.table.cols;
        cols <= kWarpThreads && row_bytes == cols * int64_t{sizeof(uint32_t)})
      return by_words_(native(stream), blocks_for(spec_.count * cols), args[0], args[1], args[2],
                       spec_.table.rows, cols, spec_.count);
    const bool vectors = row_bytes % kVectorBytes == 0 && is_aligned(args[0], kVectorBytes) &&
                         is_aligned(args[2], kVectorBytes);
    (vectors ? by_vectors_ : by_bytes_)(native(stream), spec_.count, args[0], args[1], args[2],
                                        spec_.table.rows, vectors ? row_bytes / kVectorBytes : row_bytes);
  }

 private:
  GatherSpec spec_;
  Function by_vectors_;
  Function by_words_;
  Function by_bytes_;
};

// Rows are sorted by id, stably, and one thread adds up each column of a run of equal ids. No atomics, so the
// bits repeat.
class ScatterAdd final : public Kernel {
 public:
  ScatterAdd(const Toolbox& tools, const ScatterAddSpec& spec)
      : spec_(spec), sort_(tools.handwritten.find("sort_ids")), add_(tools.handwritten.find("add_runs")) {}

  int64_t workspace_bytes() const override { return 2 * spec_.rows.rows * size_of(DType::kInt32); }

  void launch(Stream& stream, std::span<void* const> args, void* workspace) override {
    const auto [count, cols, dtype] = spec_.rows;
    if (!spec_.accumulate) {
      check_cuda(cudaMemsetAsync(args[2], 0, Matrix{spec_.table_rows, cols}.bytes(), native(stream)),
                 "cudaMemsetAsync");
    }
    sort_(native(stream), ceil_div(count * kWarpThreads, Function::kBlockThreads), args[1], workspace, count);
    add_(native(stream), count * ceil_div(cols, Function::kBlockThreads), args[0], code_of(dtype), args[1],
         workspace, args[2], cols, spec_.table_rows);
  }

 private:
  ScatterAddSpec spec_;
  Function sort_;
  Function add_;
};

class Zero final : public Kernel {
 public:
  explicit Zero(int64_t bytes) : bytes_(bytes) {}

  void launch(Stream& stream, std::span<void* const> args, void* /*workspace*/) override {
    check_cuda(cudaMemsetAsync(args[0], 0, bytes_, native(stream)), "cudaMemsetAsync");
  }

 private:
  int64_t bytes_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Toolbox& tools, const GatherSpec& spec) {
  return std::make_unique<Gather>(tools, spec);
}

std::unique_ptr<Kernel> make_kernel(const Toolbox& tools, const ScatterAddSpec& spec) {
  return std::make_unique<ScatterAdd>(tools, spec);
}

std::unique_ptr<Kernel> make_kernel(const Toolbox& /*tools*/, const ZeroSpec& spec) {
  return std::make_unique<Zero>(spec.out.bytes());
}

}  // namespace titan::cuda
