// Gather, scatter-add and zero.
#include <algorithm>
#include <cstring>

#include "torchtitan_cpp/backends/cpu/blocks.h"
#include "torchtitan_cpp/backends/cpu/operations.h"
#include "torchtitan_cpp/backends/cpu/threads.h"
#include "torchtitan_cpp/base/numbers.h"

namespace titan::cpu {
namespace {

constexpr int64_t kBytesPerTask = 1 << 18;

void zero(void* data, int64_t bytes) {
  parallel_for(ceil_div(bytes, kBytesPerTask), [&](int64_t task, int /*thread*/) {
    const int64_t start = task * kBytesPerTask;
    std::memset(static_cast<std::byte*>(data) + start, 0, std::min(kBytesPerTask, bytes - start));
  });
}

class GatherKernel : public CpuKernel {
 public:
  explicit GatherKernel(const GatherSpec& spec) : spec_(spec) {}

  void run(std::span<void* const> args, void* /*workspace*/) override {
    const auto* table = static_cast<const std::byte*>(args[0]);
    const auto* ids = static_cast<const int32_t*>(args[1]);
    auto* out = static_cast<std::byte*>(args[2]);
    const int64_t row_bytes = spec_.table.cols * size_of(spec_.table.dtype);
    const int64_t rows_per_task = ceil_div(kBytesPerTask, row_bytes);
    parallel_for(ceil_div(spec_.count, rows_per_task), [&](int64_t task, int /*thread*/) {
      const int64_t end = std::min(spec_.count, (task + 1) * rows_per_task);
      for (int64_t row = task * rows_per_task; row < end; ++row) {
        if (ids[row] >= 0 && ids[row] < spec_.table.rows) {
          std::memcpy(out + row * row_bytes, table + ids[row] * row_bytes, row_bytes);
        } else {
          std::memset(out + row * row_bytes, 0, row_bytes);
        }
      }
    });
  }

 private:
  GatherSpec spec_;
};

class ScatterAddKernel : public CpuKernel {
 public:
  explicit ScatterAddKernel(const ScatterAddSpec& spec) : spec_(spec) {}

  void run(std::span<void* const> args, void* /*workspace*/) override {
    const int64_t cols = spec_.rows.cols;
    const Block rows{args[0], cols, spec_.rows.dtype};
    const auto* ids = static_cast<const int32_t*>(args[1]);
    const Block table{args[2], cols};
    if (!spec_.accumulate) zero(table.data, Matrix{spec_.table_rows, cols}.bytes());
    // Each table row has one owner, which adds in order.
    const int64_t owners = std::min<int64_t>(thread_count(), ceil_div(spec_.rows.bytes(), kBytesPerTask));
    parallel_for(owners, [&](int64_t owner, int /*thread*/) {
      for (int64_t row = 0; row < spec_.rows.rows; ++row) {
        const int64_t id = ids[row];
        if (id < 0 || id >= spec_.table_rows || id % owners != owner) continue;
        add_block(rows.at(row, 0), table.at(id, 0), 1, cols);
      }
    });
  }

 private:
  ScatterAddSpec spec_;
};

class ZeroKernel : public CpuKernel {
 public:
  explicit ZeroKernel(const ZeroSpec& spec) : bytes_(spec.out.bytes()) {}

  void run(std::span<void* const> args, void* /*workspace*/) override { zero(args[0], bytes_); }

 private:
  int64_t bytes_;
};

}  // namespace

std::unique_ptr<CpuKernel> make_kernel(const GatherSpec& spec) {
  return std::make_unique<GatherKernel>(spec);
}

std::unique_ptr<CpuKernel> make_kernel(const ScatterAddSpec& spec) {
  return std::make_unique<ScatterAddKernel>(spec);
}

std::unique_ptr<CpuKernel> make_kernel(const ZeroSpec& spec) { return std::make_unique<ZeroKernel>(spec); }

}  // namespace titan::cpu
