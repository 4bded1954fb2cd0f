// Giving tokens rows by their groups, and adding those rows up again. No atomics, so the bits repeat.
#include "torchtitan_cpp/backends/cuda/cuda_stream.h"
#include "torchtitan_cpp/backends/cuda/kernels.h"
#include "torchtitan_cpp/backends/cuda/workspace.h"

namespace titan::cuda {
namespace {

static_assert(kTokensPerAssignBlock == Function::kBlockThreads);

class AssignRows final : public Kernel {
 public:
  AssignRows(const Toolbox& tools, const AssignSpec& spec)
      : spec_(spec),
        count_(tools.handwritten.find("count_tokens")),
        start_(tools.handwritten.find("start_groups")),
        place_(tools.handwritten.find("place_tokens")) {}

  int64_t workspace_bytes() const override { return estimate_workspace(spec_); }

  void launch(Stream& stream, std::span<void* const> args, void* workspace) override {
    const auto [tokens, groups, width, rows, alignment, has_segments] = spec_;
    const int64_t chunks = ceil_div(tokens, kTokensPerAssignBlock);
    for (const size_t by_row : {2, 3})
      check_cuda(cudaMemsetAsync(args[by_row], 0xff, rows * sizeof(int32_t), native(stream)),
                 "cudaMemsetAsync");
    count_(native(stream), chunks * groups, args[0], tokens, groups, width, workspace, args[4]);
    start_(native(stream), 1, workspace, chunks, groups, rows, alignment, int64_t{has_segments}, args[1],
           args[5]);
    place_(native(stream), blocks_for(tokens * groups), workspace, args[1], tokens, groups, args[2], args[3],
           args[4]);
  }

 private:
  AssignSpec spec_;
  Function count_;
  Function start_;
  Function place_;
};

class CollectRows final : public Kernel {
 public:
  CollectRows(const Toolbox& tools, const CollectSpec& spec)
      : spec_(spec), collect_(tools.handwritten.find("collect_rows")) {}

  void launch(Stream& stream, std::span<void* const> args, void* /*workspace*/) override {
    const auto [rows, cols, dtype] = spec_.rows;
    collect_(native(stream), spec_.tokens, args[0], code_of(dtype), rows, cols, args[1], spec_.groups,
             args[2]);
  }

 private:
  CollectSpec spec_;
  Function collect_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Toolbox& tools, const AssignSpec& spec) {
  return std::make_unique<AssignRows>(tools, spec);
}
std::unique_ptr<Kernel> make_kernel(const Toolbox& tools, const CollectSpec& spec) {
  return std::make_unique<CollectRows>(tools, spec);
}

}  // namespace titan::cuda
