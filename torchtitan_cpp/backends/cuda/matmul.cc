// Matrix products: one cuBLASLt call where it takes the problem as it is, with staging around it where not.
#include <array>
#include <utility>

#include "torchtitan_cpp/backends/cuda/cuda_stream.h"
#include "torchtitan_cpp/backends/cuda/kernels.h"
#include "torchtitan_cpp/backends/cuda/workspace.h"
#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/log.h"

namespace titan::cuda {
namespace {

constexpr int64_t kScaleAlignment = 16;

struct Operands {
  Operands(const MatmulSpec& spec, std::span<void* const> args) : a(args[0]), b(args[1]), out(args.back()) {
    if (spec.scaling != MatmulScaling::kNone) scales = {args[2], args[3]};
    if (spec.accumulate) addend = out;
    if (spec.has_addend) addend = args[args.size() - 2];
  }

  void* a;
  void* b;
  void* out;
  void* addend = nullptr;
  std::array<void*, 2> scales{};
};

// How far a scale's index moves from one row or column to the next.
int64_t scale_step(const MatmulSpec& spec) { return spec.scaling == MatmulScaling::kRowwise ? 1 : 0; }

GemmShape direct_shape(const MatmulSpec& s) {
  return {.m = s.m,
          .n = s.n,
          .k = s.k,
          .a = {s.a_dtype, s.transpose_a ? s.m : s.k, s.transpose_a},
          .b = {s.b_dtype, s.transpose_b ? s.k : s.n, s.transpose_b},
          .out = {s.out_dtype, s.n},
          .scaling = s.scaling,
          .fast_accumulation = s.fast_accumulation && is_float8(s.a_dtype),
          .accumulate = s.accumulate || s.has_addend};
}

// The unscaled float32 product of float8 operands that are made contiguous along k, padded with zeros,
// and widened if `widen`.
GemmShape staged_shape(const MatmulSpec& s, bool widen) {
  const int64_t n = round_up(s.n, kFloat8Multiple);
  const int64_t k = round_up(s.k, kFloat8Multiple);
  return {.m = s.m,
          .n = n,
          .k = k,
          .a = {widen ? DType::kBFloat16 : s.a_dtype, k, false},
          .b = {widen ? DType::kBFloat16 : s.b_dtype, k, true},
          .out = {DType::kFloat32, n},
          .fast_accumulation = s.fast_accumulation && !widen};
}

class DirectMatmul final : public Kernel {
 public:
  DirectMatmul(const Toolbox& tools, const MatmulSpec& spec, std::unique_ptr<Gemm> gemm)
      : spec_(spec), gemm_(std::move(gemm)), plain_(tools.handwritten.find("plain_matmul")) {
    layout_.reserve(gemm_->workspace_bytes());
    if (spec.scaling == MatmulScaling::kNone) return;
    const Signature signature = signature_of(spec);
    for (size_t i = 0; i < 2; ++i) {
      scale_bytes_.at(i) = signature.inputs[2 + i].bytes();
      scale_offsets_.at(i) = layout_.reserve(scale_bytes_.at(i));
    }
  }

  int64_t workspace_bytes() const override { return layout_.bytes(); }

  void launch(Stream& stream, std::span<void* const> args, void* workspace) override {
    Operands operands(spec_, args);
    const GemmShape& shape = gemm_->shape();
    if (!is_aligned(operands.a, shape.a.alignment()) || !is_aligned(operands.b, shape.b.alignment()) ||
        !is_aligned(operands.out, shape.out.alignment()) ||
        !is_aligned(operands.addend, shape.out.alignment())) {
      launch_plain(native(stream), operands);
      return;
    }
    for (size_t i = 0; i < 2; ++i) {
      void*& scale = operands.scales.at(i);
      if (is_aligned(scale, kScaleAlignment)) continue;
      void* copy = advance(workspace, scale_offsets_.at(i));
      check_cuda(cudaMemcpyAsync(copy, scale, scale_bytes_.at(i), cudaMemcpyDeviceToDevice, native(stream)),
                 "copying a float8 scale");
      scale = copy;
    }
    gemm_->launch(native(stream), {operands.a, operands.b, operands.out, operands.scales[0],
                                   operands.scales[1], workspace, operands.addend});
  }

 private:
  // For an operand that is less aligned than its own rows, which no range of rows of a planned value is.
  void launch_plain(cudaStream_t stream, const Operands& operands) {
    const MatmulSpec& s = spec_;
    if (!std::exchange(warned_, true))
      log_warning("{} has a misaligned operand and will be slow", describe(s));
    plain_(stream, blocks_for(s.m * s.n), operands.a, code_of(s.a_dtype), s.transpose_a ? 1 : s.k,
           s.transpose_a ? s.m : 1, operands.b, code_of(s.b_dtype), s.transpose_b ? s.k : 1,
           s.transpose_b ? 1 : s.n, operands.scales[0], operands.scales[1], scale_step(s), operands.out,
           code_of(s.out_dtype), operands.addend, s.m, s.n, s.k);
  }

  MatmulSpec spec_;
  std::unique_ptr<Gemm> gemm_;
  Function plain_;
  WorkspaceLayout layout_;
  std::array<int64_t, 2> scale_bytes_{};
  std::array<int64_t, 2> scale_offsets_{};
  bool warned_ = false;
};

class StagedMatmul final : public Kernel {
 public:
  StagedMatmul(const Toolbox& tools, const MatmulSpec& spec, std::unique_ptr<Gemm> gemm)
      : spec_(spec),
        gemm_(std::move(gemm)),
        pad_(tools.handwritten.find("pad_float8")),
        finish_(tools.handwritten.find("finish_matmul")) {
    const GemmShape& shape = gemm_->shape();
    layout_.reserve(gemm_->workspace_bytes());
    a_ = layout_.reserve(shape.m * shape.k * size_of(shape.a.dtype));
    b_ = layout_.reserve(shape.n * shape.k * size_of(shape.b.dtype));
    product_ = layout_.reserve(shape.m * shape.n * size_of(shape.out.dtype));
  }

  int64_t workspace_bytes() const override { return layout_.bytes(); }

  void launch(Stream& stream, std::span<void* const> args, void* workspace) override {
    const Operands operands(spec_, args);
    const GemmShape& shape = gemm_->shape();
    void* a = stage(native(stream), operands.a, {spec_.m, spec_.k, spec_.a_dtype}, spec_.transpose_a,
                    advance(workspace, a_), {shape.m, shape.k, shape.a.dtype});
    void* b = stage(native(stream), operands.b, {spec_.n, spec_.k, spec_.b_dtype}, !spec_.transpose_b,
                    advance(workspace, b_), {shape.n, shape.k, shape.b.dtype});
    void* product = advance(workspace, product_);
    gemm_->launch(native(stream), {.a = a, .b = b, .out = product, .workspace = workspace});
    finish_(native(stream), blocks_for(spec_.m * spec_.n), product, shape.n, operands.scales[0],
            operands.scales[1], scale_step(spec_), operands.out, code_of(spec_.out_dtype), operands.addend,
            spec_.m, spec_.n);
  }

 private:
  // Where the operand is in the `wanted` form. Both shapes have k columns.
  void* stage(cudaStream_t stream, void* operand, const Matrix& given, bool is_transposed, void* room,
              const Matrix& wanted) const {
    if (given == wanted && !is_transposed && is_aligned(operand, kFloat8Multiple)) return operand;
    pad_(stream, blocks_for(wanted.elements()), operand, code_of(given.dtype), given.rows, given.cols,
         int64_t{is_transposed}, room, code_of(wanted.dtype), wanted.rows, wanted.cols);
    return room;
  }

  MatmulSpec spec_;
  std::unique_ptr<Gemm> gemm_;
  Function pad_;
  Function finish_;
  WorkspaceLayout layout_;
  int64_t a_ = 0;
  int64_t b_ = 0;
  int64_t product_ = 0;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Toolbox& tools, const MatmulSpec& spec) {
  if (spec.scaling == MatmulScaling::kNone) {
    return std::make_unique<DirectMatmul>(tools, spec, Gemm::plan(tools.blas, direct_shape(spec)));
  }
  if (!tools.gpu.options().emulate_float8) {
    if (!tools.gpu.has_float8()) {
      refuse("{} has no float8 hardware; set float8.emulate to study the numerics, or turn float8 off",
             tools.gpu.name());
    }
    if (multiplies_directly(spec, tools.target())) {
      if (auto gemm = Gemm::try_plan(tools.blas, direct_shape(spec))) {
        return std::make_unique<DirectMatmul>(tools, spec, std::move(gemm));
      }
    }
    if (auto gemm = Gemm::try_plan(tools.blas, staged_shape(spec, false))) {
      return std::make_unique<StagedMatmul>(tools, spec, std::move(gemm));
    }
    log_warning("cuBLASLt has no float8 algorithm for {}; it is widened to bfloat16", describe(spec));
  }
  return std::make_unique<StagedMatmul>(tools, spec, Gemm::plan(tools.blas, staged_shape(spec, true)));
}

}  // namespace titan::cuda
