// Grouped products: cuBLASLt's, whose sizes and pointers a kernel lists on the device, or else our own.
#include <utility>

#include "torchtitan_cpp/backends/cuda/cuda_stream.h"
#include "torchtitan_cpp/backends/cuda/kernels.h"
#include "torchtitan_cpp/backends/cuda/workspace.h"
#include "torchtitan_cpp/base/log.h"

namespace titan::cuda {
namespace {

// The arrays that list_groups writes, in its order. The last has cuBLASLt's two factors.
enum GroupArray : uint8_t {
  kRowCounts,
  kColCounts,
  kDepths,
  kStridesOfA,
  kStridesOfB,
  kPointersToA,
  kPointersToB,
  kPointersToAddend,
  kPointersToOut,
  kFactors,
  kGroupArrayCount
};

constexpr int64_t kGroupedTile = 64;  // as in experts.cu
constexpr int64_t kLanes = 32;

class GroupedMatmul final : public Kernel {
 public:
  GroupedMatmul(const Toolbox& tools, const GroupedMatmulSpec& spec)
      : spec_(spec),
        each_(spec.each),
        out_(signature_of(spec).outputs[0]),
        own_(tools.handwritten.find("grouped_matmul")),
        list_(tools.handwritten.find("list_groups")),
        finish_(tools.handwritten.find("finish_groups")) {
    std::string why_not = why_not_cublas(spec, tools.target());
    if (why_not.empty()) {
      arrays_ = allocate_on_device(tools.gpu, kGroupArrayCount * array_bytes());
      gemm_ = Gemm::try_plan(tools.blas, gemm_shape());
      why_not = "cuBLASLt has no algorithm for it";
    }
    if (!gemm_) {
      log_warning("{} takes the exact but slow kernel without tensor cores: {}", describe(spec), why_not);
      return;
    }
    layout_.reserve(gemm_->workspace_bytes());
    if (is_staged()) product_ = layout_.reserve(out_.elements() * size_of(DType::kFloat32));
  }

  int64_t workspace_bytes() const override { return layout_.bytes(); }

  void launch(Stream& stream, std::span<void* const> args, void* workspace) override {
    const bool is_scaled = each_.scaling != MatmulScaling::kNone;
    void* a_scale = is_scaled ? args[2] : nullptr;
    void* b_scale = is_scaled ? args[3] : nullptr;
    const int64_t scale_step = is_staged() ? 1 : 0;
    void* offsets = args[spec_.offsets_input()];
    void* out = args.back();
    void* addend = each_.has_addend ? args[args.size() - 2] : nullptr;
    if (each_.accumulate) addend = out;
    const auto run = [&](const Function& kernel, int64_t blocks, auto... more) {
      kernel(native(stream), blocks, offsets, spec_.groups, static_cast<int64_t>(spec_.stacking), each_.m,
             each_.n, each_.k, more...);
    };
    const auto run_with_operands = [&](const Function& kernel, int64_t blocks, auto... more) {
      run(kernel, blocks, args[0], code_of(each_.a_dtype), each_.transpose_a ? 1 : a_stride(),
          each_.transpose_a ? a_stride() : 1, args[1], code_of(each_.b_dtype),
          each_.transpose_b ? b_stride() : 1, each_.transpose_b ? 1 : b_stride(), more...);
    };
    void* product = nullptr;
    if (!gemm_ || !std::ranges::all_of(std::array{args[0], args[1], out, addend},
                                       [](void* pointer) { return is_aligned(pointer, 16); })) {
      if (gemm_ && !std::exchange(warned_, true))
        log_warning("{} has a misaligned operand and will be slow", describe(spec_));
      run_with_operands(own_, most_tiles(), a_scale, b_scale, scale_step, out, code_of(out_.dtype), addend);
    } else {
      if (is_staged()) product = advance(workspace, product_);
      void* none = nullptr;
      run_with_operands(list_, blocks_for(spec_.groups), is_staged() ? none : a_scale, b_scale,
                        is_staged() ? product : out, code_of(gemm_->shape().out.dtype),
                        is_staged() ? none : addend, arrays_->data(), array_bytes());
      gemm_->launch(native(stream), {.a = array(kPointersToA),
                                     .b = array(kPointersToB),
                                     .out = array(kPointersToOut),
                                     .workspace = workspace,
                                     .addend = array(kPointersToAddend)});
    }
    if (each_.accumulate && product == nullptr) return;
    run(finish_, blocks_for(out_.rows * kLanes), product, a_scale, b_scale, out, code_of(out_.dtype), addend);
  }

 private:
  // cuBLASLt has no scales by row for groups, so those apply to a float32 product afterwards.
  bool is_staged() const { return each_.scaling == MatmulScaling::kRowwise; }
  bool stacks_outputs() const { return spec_.stacking == Stacking::kOutputs; }
  int64_t a_stride() const { return each_.transpose_a ? each_.m : each_.k; }
  int64_t b_stride() const { return each_.transpose_b ? spec_.b_rows() : spec_.b_cols(); }
  int64_t array_bytes() const { return round_up(spec_.groups * int64_t{sizeof(void*)}, 256); }
  void* array(GroupArray which) const { return advance(arrays_->data(), which * array_bytes()); }

  int64_t most_tiles() const {
    const int64_t down = ceil_div(each_.m, kGroupedTile);
    return (stacks_outputs() ? down * spec_.groups : down + spec_.groups) * ceil_div(each_.n, kGroupedTile);
  }

  GemmShape gemm_shape() const {
    const int64_t usual = std::max<int64_t>(spec_.sizes.expected / spec_.groups, 1);
    return {.m = stacks_outputs() ? each_.m : usual,
            .n = each_.n,
            .k = stacks_outputs() ? usual : each_.k,
            .a = {each_.a_dtype, a_stride(), each_.transpose_a},
            .b = {each_.b_dtype, b_stride(), each_.transpose_b},
            .out = {is_staged() ? DType::kFloat32 : each_.out_dtype, each_.n},
            .batch = spec_.groups,
            .fast_accumulation = each_.fast_accumulation && is_float8(each_.a_dtype),
            .groups = GemmGroups{array(kRowCounts), array(kColCounts), array(kDepths), array(kStridesOfA),
                                 array(kStridesOfB), array(kFactors)}};
  }

  GroupedMatmulSpec spec_;
  MatmulSpec each_;
  Matrix out_;
  Function own_;
  Function list_;
  Function finish_;
  std::unique_ptr<Memory> arrays_;  // not in the workspace, since the descriptors hold their addresses
  std::unique_ptr<Gemm> gemm_;
  WorkspaceLayout layout_;
  int64_t product_ = 0;
  bool warned_ = false;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Toolbox& tools, const GroupedMatmulSpec& spec) {
  return std::make_unique<GroupedMatmul>(tools, spec);
}

}  // namespace titan::cuda
