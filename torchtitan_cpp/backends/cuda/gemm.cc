// cuBLASLt is column-major, and sees a row-major array as its transpose. So it is asked for out^T = b^T a^T:
// its A is our b, its B is our a, and the scales swap with them.
#include "torchtitan_cpp/backends/cuda/gemm.h"

#include <array>
#include <numeric>

#include "torchtitan_cpp/backends/cuda/cuda_stream.h"
#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/compile/cuda_choice.h"

// From cuBLAS 13.2 on. The plug-in also builds and loads with older ones.
// NOLINTNEXTLINE(readability-identifier-naming,readability-redundant-declaration)
extern "C" [[gnu::weak]] cublasStatus_t cublasLtGroupedMatrixLayoutCreate(cublasLtMatrixLayout_t*,
                                                                          cudaDataType, int, const void*,
                                                                          const void*, const void*);

namespace titan::cuda {
namespace {

// The first of three preferences that older headers lack: the groups' average k, and rows and columns of D.
constexpr int kAverageDepthPreference = 13;

void check_blas(cublasStatus_t status, std::string_view call) {
  if (status != CUBLAS_STATUS_SUCCESS) fail("{} failed: {}", call, cublasLtGetStatusString(status));
}

cudaDataType_t data_type(DType dtype) {
  switch (dtype) {
    case DType::kFloat32:
      return CUDA_R_32F;
    case DType::kBFloat16:
      return CUDA_R_16BF;
    case DType::kFloat8E4M3:
      return CUDA_R_8F_E4M3;
    case DType::kFloat8E5M2:
      return CUDA_R_8F_E5M2;
    default:
      fail("cuBLASLt cannot multiply {}", name_of(dtype));
  }
}

// Each attribute has a width of its own, so every call names the type.
template <typename T>
void set(cublasLtMatmulDesc_t target, cublasLtMatmulDescAttributes_t key, std::type_identity_t<T> value) {
  check_blas(cublasLtMatmulDescSetAttribute(target, key, static_cast<const void*>(&value), sizeof(T)),
             "cublasLtMatmulDescSetAttribute");
}

template <typename T>
void set(cublasLtMatrixLayout_t target, cublasLtMatrixLayoutAttribute_t key, T value) {
  check_blas(cublasLtMatrixLayoutSetAttribute(target, key, &value, sizeof(T)),
             "cublasLtMatrixLayoutSetAttribute");
}

template <typename T>
void set(cublasLtMatmulPreference_t target, cublasLtMatmulPreferenceAttributes_t key, T value) {
  check_blas(cublasLtMatmulPreferenceSetAttribute(target, key, &value, sizeof(T)),
             "cublasLtMatmulPreferenceSetAttribute");
}

cublasLtMatmulDesc_t create_operation() {
  cublasLtMatmulDesc_t operation = nullptr;
  // This compute type never rounds float32 operands to TF32.
  check_blas(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F),
             "cublasLtMatmulDescCreate");
  return operation;
}

std::string describe(const GemmOperand& operand) {
  return fmt::format("{}{} (rows {} apart)", name_of(operand.dtype), operand.transposed ? "^T" : "",
                     operand.row_stride);
}

}  // namespace

int64_t GemmOperand::alignment() const { return std::gcd(row_stride * size_of(dtype), int64_t{16}); }

std::string describe(const GemmShape& shape) {
  return fmt::format("m={} n={} k={} batch={} a={} b={} out={}", shape.m, shape.n, shape.k, shape.batch,
                     describe(shape.a), describe(shape.b), describe(shape.out));
}

Blas::Blas(Gpu& gpu) : placeholder_(allocate_on_device(gpu, 256)) {
  check_blas(cublasLtCreate(&handle_), "cublasLtCreate");
}

Blas::~Blas() {
  placeholder_.reset();  // first, because it waits safely for the GPU and cuBLASLt does not
  cublasLtDestroy(handle_);
}

Gemm::Gemm(const Blas& blas, const GemmShape& shape, const GemmGroups& groups)
    : handle_(blas.handle_),
      shape_(shape),
      operation_(create_operation(), &cublasLtMatmulDescDestroy),
      a_(make_layout(shape.a, {shape.m, groups.m}, {shape.k, groups.k}, groups.a_stride)),
      b_(make_layout(shape.b, {shape.k, groups.k}, {shape.n, groups.n}, groups.b_stride)),
      out_(make_layout(shape.out, {shape.m, groups.m}, {shape.n, groups.n}, groups.n)) {
  if (shape.groups)
    set<int32_t>(operation_.get(), CUBLASLT_MATMUL_DESC_POINTER_MODE, CUBLASLT_POINTER_MODE_DEVICE);
  set<int32_t>(operation_.get(), CUBLASLT_MATMUL_DESC_TRANSA, shape.b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  set<int32_t>(operation_.get(), CUBLASLT_MATMUL_DESC_TRANSB, shape.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  if (shape.fast_accumulation) set<int8_t>(operation_.get(), CUBLASLT_MATMUL_DESC_FAST_ACCUM, 1);
  if (shape.scaling == MatmulScaling::kRowwise) {
    for (const auto key : {CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_DESC_B_SCALE_MODE}) {
      set<int32_t>(operation_.get(), key, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
    }
  }
  set_scales(blas.placeholder_->data(), blas.placeholder_->data());
}

Gemm::MatrixDescriptor Gemm::make_layout(const GemmOperand& operand, Side rows, Side cols,
                                         const void* strides) const {
  if (operand.transposed) std::swap(rows, cols);
  cublasLtMatrixLayout_t created = nullptr;
  if (shape_.groups) {
    check_blas(
        cublasLtGroupedMatrixLayoutCreate(&created, data_type(operand.dtype), static_cast<int>(shape_.batch),
                                          cols.sizes, rows.sizes, strides),
        "cublasLtGroupedMatrixLayoutCreate");
    return {created, &cublasLtMatrixLayoutDestroy};
  }
  check_blas(cublasLtMatrixLayoutCreate(&created, data_type(operand.dtype), cols.size, rows.size,
                                        operand.row_stride),
             "cublasLtMatrixLayoutCreate");
  MatrixDescriptor layout(created, &cublasLtMatrixLayoutDestroy);
  if (shape_.batch > 1) {
    set<int32_t>(created, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(shape_.batch));
    set<int64_t>(created, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, operand.batch_stride);
  }
  return layout;
}

void Gemm::set_scales(const void* a_scale, const void* b_scale) {
  if (shape_.scaling == MatmulScaling::kNone) return;
  set<const void*>(operation_.get(), CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, b_scale);
  set<const void*>(operation_.get(), CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, a_scale);
}

bool Gemm::choose_algorithm() {
  cublasLtMatmulPreference_t preference = nullptr;
  check_blas(cublasLtMatmulPreferenceCreate(&preference), "cublasLtMatmulPreferenceCreate");
  const Owned<cublasLtMatmulPreferenceOpaque_t> owner(preference, &cublasLtMatmulPreferenceDestroy);
  set<uint64_t>(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMostCublasWorkspace);
  // The other schemes round partial sums to the output's type.
  set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  for (const auto& [key, operand] : {std::pair{CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, shape_.b},
                                     std::pair{CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, shape_.a},
                                     std::pair{CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, shape_.out},
                                     std::pair{CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, shape_.out}}) {
    set<uint32_t>(preference, key, static_cast<uint32_t>(operand.alignment()));
  }
  if (shape_.groups) {
    for (int key = kAverageDepthPreference; const int64_t size : {shape_.k, shape_.n, shape_.m})
      set<uint32_t>(preference, static_cast<cublasLtMatmulPreferenceAttributes_t>(key++),
                    static_cast<uint32_t>(size));
  }
  int found = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      handle_, operation_.get(), b_.get(), a_.get(), out_.get(), out_.get(), preference, 1, &choice_, &found);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return false;
  check_blas(status, "choosing a cuBLASLt algorithm for " + describe(shape_));
  return found > 0 && choice_.state == CUBLAS_STATUS_SUCCESS;
}

std::unique_ptr<Gemm> Gemm::try_plan(const Blas& blas, const GemmShape& shape) {
  std::unique_ptr<Gemm> gemm(new Gemm(blas, shape, shape.groups.value_or(GemmGroups())));
  if (!gemm->choose_algorithm()) return nullptr;
  return gemm;
}

std::unique_ptr<Gemm> Gemm::plan(const Blas& blas, const GemmShape& shape) {
  std::unique_ptr<Gemm> gemm = try_plan(blas, shape);
  if (!gemm) fail("cuBLASLt has no algorithm for {}", describe(shape));
  return gemm;
}

void Gemm::launch(cudaStream_t stream, const GemmArguments& arguments) {
  set_scales(arguments.a_scale, arguments.b_scale);
  const std::array<float, 5> on_host = {1, 0, 0, 0, shape_.accumulate ? 1.0F : 0.0F};
  const auto* alpha = shape_.groups ? static_cast<const float*>(shape_.groups->factors) : on_host.data();
  const float* beta = alpha + 4;
  const void* addend = arguments.addend != nullptr ? arguments.addend : arguments.out;
  const cublasStatus_t status = cublasLtMatmul(
      handle_, operation_.get(), alpha, arguments.b, b_.get(), arguments.a, a_.get(), beta, addend,
      out_.get(), arguments.out, out_.get(), &choice_.algo,
      choice_.workspaceSize > 0 ? arguments.workspace : nullptr, choice_.workspaceSize, stream);
  if (status != CUBLAS_STATUS_SUCCESS) check_blas(status, "cublasLtMatmul with " + describe(shape_));
}

}  // namespace titan::cuda
