// cuBLASLt, in row-major terms.
#pragma once

#include <cublasLt.h>

#include <memory>
#include <optional>
#include <string>

#include "torchtitan_cpp/backends/cuda/gpu.h"

namespace titan::cuda {

struct GemmOperand {
  DType dtype = DType::kFloat32;
  int64_t row_stride = 0;  // elements between the rows as stored
  bool transposed = false;
  int64_t batch_stride = 0;

  // What its pointer must be aligned to: as much as its rows are, up to the 16 bytes that tensor cores want.
  int64_t alignment() const;
};

// On the device, for products that each have their own sizes: an int32 for each of them.
struct GemmGroups {
  const void* m = nullptr;
  const void* n = nullptr;
  const void* k = nullptr;
  const void* a_stride = nullptr;
  const void* b_stride = nullptr;
  const void* factors =
      nullptr;  // but these are two floats for all: of the product, and 16 bytes on of the addend
};

// out[m,n] = a[m,k] b[k,n], `batch` times. The other fields mean what they do in MatmulSpec.
struct GemmShape {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  GemmOperand a;
  GemmOperand b;
  GemmOperand out;
  int64_t batch = 1;
  MatmulScaling scaling = MatmulScaling::kNone;
  bool fast_accumulation = false;
  bool accumulate = false;
  // With these, the sizes above are only the usual ones, and each matrix argument is an array of pointers.
  std::optional<GemmGroups> groups;
};

std::string describe(const GemmShape& shape);

struct GemmArguments {
  const void* a = nullptr;
  const void* b = nullptr;
  void* out = nullptr;
  const void* a_scale = nullptr;  // scales are aligned to 16 bytes
  const void* b_scale = nullptr;
  void* workspace = nullptr;
  const void* addend = nullptr;  // what an accumulating product adds to, if that is not `out`
};

class Blas : public Handle {
 public:
  explicit Blas(Gpu& gpu);
  ~Blas() override;

 private:
  friend class Gemm;
  std::unique_ptr<Memory> placeholder_;  // stands for the scales while an algorithm is chosen
  cublasLtHandle_t handle_ = nullptr;
};

// One product, with its algorithm chosen.
class Gemm {
 public:
  // Null if cuBLASLt has no algorithm.
  static std::unique_ptr<Gemm> try_plan(const Blas& blas, const GemmShape& shape);
  static std::unique_ptr<Gemm> plan(const Blas& blas, const GemmShape& shape);

  const GemmShape& shape() const { return shape_; }
  int64_t workspace_bytes() const { return static_cast<int64_t>(choice_.workspaceSize); }
  void launch(cudaStream_t stream, const GemmArguments& arguments);

 private:
  template <typename Descriptor>
  using Owned = std::unique_ptr<Descriptor, cublasStatus_t (*)(Descriptor*)>;
  using MatrixDescriptor = Owned<cublasLtMatrixLayoutOpaque_t>;

  struct Side {
    int64_t size;
    const void* sizes;  // of a grouped product
  };

  Gemm(const Blas& blas, const GemmShape& shape, const GemmGroups& groups);
  MatrixDescriptor make_layout(const GemmOperand& operand, Side rows, Side cols, const void* strides) const;
  void set_scales(const void* a_scale, const void* b_scale);
  bool choose_algorithm();

  cublasLtHandle_t handle_;
  GemmShape shape_;
  Owned<cublasLtMatmulDescOpaque_t> operation_;
  MatrixDescriptor a_;
  MatrixDescriptor b_;
  MatrixDescriptor out_;
  cublasLtMatmulHeuristicResult_t choice_{};
};

}  // namespace titan::cuda
