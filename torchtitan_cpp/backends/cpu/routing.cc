// Giving tokens rows by their groups, and adding those rows up again.
#include <algorithm>
#include <vector>

#include "torchtitan_cpp/backends/cpu/blocks.h"
#include "torchtitan_cpp/backends/cpu/operations.h"
#include "torchtitan_cpp/backends/cpu/threads.h"
#include "torchtitan_cpp/base/numbers.h"

namespace titan::cpu {
namespace {

class AssignKernel : public CpuKernel {
 public:
  explicit AssignKernel(const AssignSpec& spec) : spec_(spec) {}

  void run(std::span<void* const> args, void* /*workspace*/) override {
    const auto [tokens, groups, width, rows, alignment, has_segments] = spec_;
    const auto* gates = static_cast<const float*>(args[0]);
    const auto ints = [&](size_t index) { return static_cast<int32_t*>(args[index]); };
    int32_t* offsets = ints(1);
    int32_t* places = ints(4);
    // At first a place is the token's number within its group.
    std::vector<int32_t> counts(groups);
    for (int64_t token = 0, pair = 0; token < tokens; ++token) {
      for (int32_t& count : counts) {
        const bool goes = std::any_of(gates + pair * width, gates + (pair + 1) * width,
                                      [](float gate) { return gate != 0; });
        places[pair++] = goes ? count++ : -1;
      }
    }
    offsets[0] = 0;
    for (int64_t group = 0; group < groups; ++group) {
      const int64_t room = has_segments ? rows / groups : round_up(counts[group], alignment);
      offsets[group + 1] = static_cast<int32_t>(std::min(offsets[group] + room, rows));
    }
    for (const size_t by_row : {2, 3}) std::fill_n(ints(by_row), rows, -1);
    int64_t left_out = 0;
    for (int32_t pair = 0; pair < tokens * groups; ++pair) {
      if (places[pair] < 0) continue;
      const int32_t row = offsets[pair % groups] + places[pair];
      const bool fits = row < offsets[pair % groups + 1];
      places[pair] = fits ? row : -1;
      left_out += fits ? 0 : 1;
      if (!fits) continue;
      ints(2)[row] = static_cast<int32_t>(pair / groups);
      ints(3)[row] = pair;
    }
    *static_cast<float*>(args[5]) = static_cast<float>(left_out);
  }

 private:
  AssignSpec spec_;
};

class CollectKernel : public CpuKernel {
 public:
  explicit CollectKernel(const CollectSpec& spec) : spec_(spec) {}

  int64_t workspace_bytes() const override { return Matrix{thread_count(), padded_cols()}.bytes(); }

  void run(std::span<void* const> args, void* workspace) override {
    constexpr int64_t kTokensPerTask = 32;
    const int64_t cols = spec_.rows.cols;
    const Block rows{args[0], cols, spec_.rows.dtype};
    const Block out{args[2], cols, spec_.rows.dtype};
    const auto* places = static_cast<const int32_t*>(args[1]);
    parallel_for(ceil_div(spec_.tokens, kTokensPerTask), [&](int64_t task, int thread) {
      const Block sum = Block{workspace, padded_cols()}.at(thread, 0);
      for (int64_t token = task * kTokensPerTask; token < std::min(spec_.tokens, (task + 1) * kTokensPerTask);
           ++token) {
        std::fill_n(sum.floats(), cols, 0.0F);
        for (const int32_t place : std::span(places + token * spec_.groups, spec_.groups)) {
          if (place >= 0 && place < spec_.rows.rows) add_block(rows.at(place, 0), sum, 1, cols);
        }
        convert_block(sum, out.at(token, 0), 1, cols);
      }
    });
  }

 private:
  int64_t padded_cols() const {
    return round_up(spec_.rows.cols, 64);
  }  // so that threads share no cache line

  CollectSpec spec_;
};

}  // namespace

std::unique_ptr<CpuKernel> make_kernel(const AssignSpec& spec) {
  return std::make_unique<AssignKernel>(spec);
}
std::unique_ptr<CpuKernel> make_kernel(const CollectSpec& spec) {
  return std::make_unique<CollectKernel>(spec);
}

}  // namespace titan::cpu
