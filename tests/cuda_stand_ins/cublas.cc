// cuBLASLt: D = alpha op(A) op(B) + beta C, column-major, with the cuBLAS guide's rules for types and float8.
#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <numeric>
#include <vector>

#include "tests/cuda_stand_ins/machine.h"
#include "torchtitan_cpp/base/dtype.h"

namespace titan::stand_in {
namespace {

constexpr int64_t kMatmulWorkspace = 1000;

struct Attribute {
  size_t width;  // as cublasLt.h gives it
  int64_t value;
};

// Every kind of descriptor. It knows the attributes that it is created with, and rejects any other.
struct Descriptor {
  std::map<int, Attribute> attributes;
  cudaDataType_t type = CUDA_R_32F;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t ld = 0;
  std::array<const void*, 3> arrays{};  // of a grouped layout, on the device: int32 rows, cols and ld

  int64_t operator[](int key) const { return attributes.at(key).value; }
};

Descriptor& descriptor(void* handle) { return *static_cast<Descriptor*>(handle); }

template <typename Opaque>
cublasStatus_t create(Opaque** handle, Descriptor content) {
  *handle = reinterpret_cast<Opaque*>(new Descriptor(std::move(content)));
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t destroy(void* handle) {
  delete &descriptor(handle);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t set(void* handle, int key, const void* value, size_t width) {
  const auto found = descriptor(handle).attributes.find(key);
  require(found != descriptor(handle).attributes.end(), "cuBLASLt attribute {} is not modelled", key);
  require(found->second.width == width, "cuBLASLt attribute {} has {} bytes", key, found->second.width);
  found->second.value = 0;
  std::memcpy(&found->second.value, value, width);
  return CUBLAS_STATUS_SUCCESS;
}

DType dtype_of(const Descriptor& layout) {
  static const std::map<cudaDataType_t, DType> types = {{CUDA_R_32F, DType::kFloat32},
                                                        {CUDA_R_16BF, DType::kBFloat16},
                                                        {CUDA_R_8F_E4M3, DType::kFloat8E4M3},
                                                        {CUDA_R_8F_E5M2, DType::kFloat8E5M2}};
  return types.at(layout.type);
}

struct Problem {
  Descriptor operation;
  std::array<Descriptor, 4> layouts;  // A, B, C, D

  bool transposed(int i) const { return operation[CUBLASLT_MATMUL_DESC_TRANSA + i] == CUBLAS_OP_T; }
  int64_t m() const { return layouts[3].rows; }
  int64_t n() const { return layouts[3].cols; }
  int64_t k() const { return transposed(0) ? layouts[0].rows : layouts[0].cols; }
  int64_t batch() const { return layouts[3][CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT]; }
  bool grouped() const { return layouts[3].arrays[0] != nullptr; }
  bool float8() const { return is_float8(dtype_of(layouts[0])); }
  bool vector_scales() const { return operation[CUBLASLT_MATMUL_DESC_A_SCALE_MODE] != 0; }

  const void* scale(int i) const {
    return reinterpret_cast<const void*>(operation[CUBLASLT_MATMUL_DESC_A_SCALE_POINTER + i]);
  }

  int64_t index(int i, int64_t matrix, int64_t row, int64_t col) const {
    const Descriptor& layout = layouts.at(i);
    return matrix * layout[CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET] + col * layout.ld + row;
  }

  int64_t bytes(int i) const {
    const Descriptor& layout = layouts.at(i);
    return (index(i, batch() - 1, layout.rows - 1, layout.cols - 1) + 1) * size_of(dtype_of(layout));
  }

  uint64_t fingerprint() const {
    std::string text = fmt::format("{} {} {} {}", transposed(0), transposed(1), batch(), vector_scales());
    for (const Descriptor& l : layouts)
      text += fmt::format(" {} {} {} {}", int{l.type}, l.rows, l.cols, l.ld);
    return std::hash<std::string>()(text);
  }
};

void check_float8(const Problem& p) {
  const auto& [a, b, c, d] = p.layouts;
  require(settings().capability >= 89, "float8 needs compute capability 8.9");
  require(is_float8(dtype_of(b)) && (a.type != CUDA_R_8F_E5M2 || b.type != CUDA_R_8F_E5M2),
          "these float8 types do not combine");
  require((p.transposed(0) && !p.transposed(1)) || settings().capability / 10 == 10,
          "float8 needs A transposed and B not, except on compute capability 10");
  require(p.m() % 16 == 0 && p.k() % 16 == 0 && a.ld % 16 == 0 && b.ld % 16 == 0 && d.ld % 16 == 0,
          "float8 needs multiples of 16 for m, k and the leading dimensions");
  const int64_t mode = p.operation[CUBLASLT_MATMUL_DESC_A_SCALE_MODE];
  require(mode == p.operation[CUBLASLT_MATMUL_DESC_B_SCALE_MODE], "A and B have different scale modes");
  require(mode == 0 || (mode == CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F && settings().capability == 90 &&
                        p.scale(0) != nullptr && p.scale(1) != nullptr),
          "vectors of scales need compute capability 9.0, and both pointers");
}

Problem checked(Problem p) {
  const auto& [a, b, c, d] = p.layouts;
  require((p.transposed(0) ? a.cols : a.rows) == p.m() && (p.transposed(1) ? b.rows : b.cols) == p.n() &&
              (p.transposed(1) ? b.cols : b.rows) == p.k() && c.rows == p.m() && c.cols == p.n(),
          "the matrices' shapes do not fit");
  for (const Descriptor& layout : p.layouts) {
    require(layout.ld >= layout.rows, "a leading dimension is shorter than a column");
    require(layout[CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT] == p.batch(), "the batch counts differ");
  }
  require(c.type == d.type && (d.type == CUDA_R_32F || (d.type == CUDA_R_16BF && a.type != CUDA_R_32F)),
          "the output's type does not go with the operands'");
  if (p.float8()) {
    check_float8(p);
  } else {
    require(a.type == b.type, "A and B have different types");
    require(p.scale(0) == nullptr && p.scale(1) == nullptr && !p.vector_scales() &&
                p.operation[CUBLASLT_MATMUL_DESC_FAST_ACCUM] == 0,
            "scales and fast accumulation are for float8");
  }
  return p;
}

// A grouped one has sizes of 0 until it runs.
Problem checked_problem(void* operation, const std::array<void*, 4>& layouts) {
  Problem p = checked(
      {descriptor(operation),
       {descriptor(layouts[0]), descriptor(layouts[1]), descriptor(layouts[2]), descriptor(layouts[3])}});
  require(p.grouped() == (p.operation[CUBLASLT_MATMUL_DESC_POINTER_MODE] == CUBLASLT_POINTER_MODE_DEVICE),
          "only grouped products are modelled with factors on the device, and they need them");
  require(!p.grouped() || (settings().capability >= 90 && settings().cublas_version >= 130300 &&
                           p.layouts[0].type != CUDA_R_32F && !p.vector_scales()),
          "this grouped product is not supported");
  return p;
}

// Operand i of one product, scaled and contiguous along k.
std::vector<double> widen(const Problem& p, int i, int64_t matrix, const std::byte* data,
                          const std::byte* scales) {
  const int64_t lines = i == 0 ? p.m() : p.n();
  const int64_t depth = p.k();
  const DType dtype = dtype_of(p.layouts.at(i));
  const int64_t start = p.index(i, matrix, 0, 0);
  const int64_t ld = p.layouts.at(i).ld;
  const bool k_down_columns = p.transposed(i) == (i == 0);
  std::vector<double> values;
  for (int64_t line = 0; line < lines; ++line) {
    const double scale =
        scales == nullptr ? 1 : load_element(DType::kFloat32, scales, p.vector_scales() ? line : 0);
    for (int64_t k = 0; k < depth; ++k) {
      values.push_back(scale *
                       load_element(dtype, data, start + (k_down_columns ? line * ld + k : k * ld + line)));
    }
  }
  return values;
}

void multiply(const Problem& p, float alpha, float beta, const std::array<std::byte*, 4>& data,
              const std::array<std::byte*, 2>& scales) {
  const DType out = dtype_of(p.layouts[3]);
  const int64_t k = p.k();
  for (int64_t matrix = 0; matrix < p.batch(); ++matrix) {
    const std::vector<double> a = widen(p, 0, matrix, data[0], scales[0]);
    const std::vector<double> b = widen(p, 1, matrix, data[1], scales[1]);
    for (int64_t j = 0; j < p.n(); ++j) {
      const int64_t c_column = p.index(2, matrix, 0, j);
      const int64_t d_column = p.index(3, matrix, 0, j);
      for (int64_t i = 0; i < p.m(); ++i) {
        double sum =
            alpha * std::transform_reduce(a.data() + i * k, a.data() + (i + 1) * k, b.data() + j * k, 0.0);
        if (beta != 0) sum += beta * load_element(out, data[2], c_column + i);
        store_element(out, data[3], d_column + i, static_cast<float>(sum));
      }
    }
  }
}

// Kernels write the arrays of pointers, which here makes them addresses of the host. A group without terms is
// left undefined, unless it accumulates.
void multiply_groups(const Problem& all, const void* alpha, const void* beta,
                     const std::array<const void*, 4>& pointers) {
  const auto factor = [](const void* device) {
    return load_element(DType::kFloat32, resolve(device, 4, 4), 0);
  };
  for (int64_t group = 0; group < all.batch(); ++group) {
    Problem p = all;
    std::array<std::byte*, 4> data{};
    for (size_t i = 0; i < 4; ++i) {
      Descriptor& layout = p.layouts.at(i);
      const auto size = [&](size_t which) {
        return reinterpret_cast<const int32_t*>(resolve(layout.arrays.at(which), 4 * all.batch(), 16))[group];
      };
      layout.rows = size(0);
      layout.cols = size(1);
      layout.ld = size(2);
      layout.attributes.at(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT).value = 1;
      data.at(i) = reinterpret_cast<std::byte* const*>(resolve(pointers.at(i), 8 * all.batch(), 16))[group];
      require(reinterpret_cast<uintptr_t>(data.at(i)) % 16 == 0 &&
                  layout.ld * size_of(dtype_of(layout)) % 16 == 0,
              "a group's matrices and leading dimensions need 16 bytes of alignment");
    }
    multiply(checked(p), factor(alpha), factor(beta), data, {});
    if (p.k() == 0 && factor(beta) == 0) poison(data[3], p.bytes(3));
  }
}

}  // namespace
}  // namespace titan::stand_in

using namespace titan::stand_in;

cublasStatus_t cublasLtCreate(cublasLtHandle_t* lightHandle) { return create(lightHandle, {}); }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle) { return destroy(lightHandle); }
size_t cublasLtGetVersion() { return settings().cublas_version; }
const char* cublasLtGetStatusString(cublasStatus_t /*status*/) { return "a cuBLASLt error"; }

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* matmulDesc, cublasComputeType_t computeType,
                                        cudaDataType_t scaleType) {
  require(computeType == CUBLAS_COMPUTE_32F && scaleType == CUDA_R_32F,
          "products must be computed in float32");
  return create(matmulDesc, {{{CUBLASLT_MATMUL_DESC_TRANSA, {4, CUBLAS_OP_N}},
                              {CUBLASLT_MATMUL_DESC_TRANSB, {4, CUBLAS_OP_N}},
                              {CUBLASLT_MATMUL_DESC_POINTER_MODE, {4, CUBLASLT_POINTER_MODE_HOST}},
                              {CUBLASLT_MATMUL_DESC_FAST_ACCUM, {1, 0}},
                              {CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, {8, 0}},
                              {CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, {8, 0}},
                              {CUBLASLT_MATMUL_DESC_A_SCALE_MODE, {4, 0}},
                              {CUBLASLT_MATMUL_DESC_B_SCALE_MODE, {4, 0}}}});
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* matLayout, cudaDataType type, uint64_t rows,
                                          uint64_t cols, int64_t ld) {
  return create(matLayout, {{{CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, {4, 1}},
                             {CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, {8, 0}}},
                            type,
                            static_cast<int64_t>(rows),
                            static_cast<int64_t>(cols),
                            ld});
}

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" cublasStatus_t cublasLtGroupedMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                                            int groups, const void* rows, const void* cols,
                                                            const void* ld) {
  return create(layout, {.attributes = {{CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, {4, groups}},
                                        {CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, {8, 0}}},
                         .type = type,
                         .arrays = {rows, cols, ld}});
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* pref) {
  return create(pref, {{{CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, {8, 0}},
                        {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, {4, CUBLASLT_REDUCTION_SCHEME_MASK}},
                        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, {4, 256}},
                        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, {4, 256}},
                        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, {4, 256}},
                        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, {4, 256}},
                        {13, {4, 0}},  // the groups' average sizes, which older headers do not name
                        {14, {4, 0}},
                        {15, {4, 0}}}});
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmulDesc) { return destroy(matmulDesc); }
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matLayout) { return destroy(matLayout); }
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t pref) { return destroy(pref); }

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void* buf,
                                              size_t sizeInBytes) {
  return set(matmulDesc, attr, buf, sizeInBytes);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t matLayout,
                                                cublasLtMatrixLayoutAttribute_t attr, const void* buf,
                                                size_t sizeInBytes) {
  return set(matLayout, attr, buf, sizeInBytes);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void* buf, size_t sizeInBytes) {
  return set(pref, attr, buf, sizeInBytes);
}

// The algorithm remembers the alignments that it was promised, its workspace and its problem.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t /*lightHandle*/, cublasLtMatmulDesc_t operationDesc, cublasLtMatrixLayout_t Adesc,
    cublasLtMatrixLayout_t Bdesc, cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
    cublasLtMatmulPreference_t preference, int /*requestedAlgoCount*/,
    cublasLtMatmulHeuristicResult_t* heuristicResultsArray, int* returnAlgoCount) {
  ++counters().plans;
  const Problem problem = checked_problem(operationDesc, {Adesc, Bdesc, Cdesc, Ddesc});
  const Descriptor& wishes = descriptor(preference);
  cublasLtMatmulHeuristicResult_t& result = heuristicResultsArray[0];
  result = {};
  for (int i = 0; i < 4; ++i) {
    result.algo.data[i] = wishes[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + i];
    require(!problem.float8() || result.algo.data[i] >= 16, "float8 needs pointers aligned to 16 bytes");
  }
  result.workspaceSize = std::min(kMatmulWorkspace, wishes[CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES]);
  result.algo.data[4] = result.workspaceSize;
  result.algo.data[5] = problem.fingerprint();
  *returnAlgoCount = problem.float8() && !settings().float8_algorithms ? 0 : 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*lightHandle*/, cublasLtMatmulDesc_t computeDesc,
                              const void* alpha, const void* A, cublasLtMatrixLayout_t Adesc, const void* B,
                              cublasLtMatrixLayout_t Bdesc, const void* beta, const void* C,
                              cublasLtMatrixLayout_t Cdesc, void* D, cublasLtMatrixLayout_t Ddesc,
                              const cublasLtMatmulAlgo_t* algo, void* workspace, size_t workspaceSizeInBytes,
                              cudaStream_t stream) {
  const Problem p = checked_problem(computeDesc, {Adesc, Bdesc, Cdesc, Ddesc});
  require(algo != nullptr && algo->data[5] == p.fingerprint(),
          "the algorithm was not chosen for this problem");
  require(workspaceSizeInBytes >= algo->data[4], "the workspace is too small");
  const auto room_bytes = static_cast<int64_t>(workspaceSizeInBytes);
  std::byte* room = resolve(workspace, room_bytes, 256);

  const std::array<const void*, 4> pointers = {A, B, C, D};
  if (p.float8()) ++counters().float8_products;
  if (p.grouped()) {
    ++counters().grouped_products;
    enqueue(stream, [=] {
      poison(room, room_bytes);
      multiply_groups(p, alpha, beta, pointers);
      return true;
    });
    return CUBLAS_STATUS_SUCCESS;
  }
  std::array<std::byte*, 4> data{};
  for (int i = 0; i < 4; ++i)
    data.at(i) = resolve(pointers.at(i), p.bytes(i), static_cast<int64_t>(algo->data[i]));
  for (int i = 0; i < 2; ++i) {
    require(data.at(i) + p.bytes(i) <= data[3] || data[3] + p.bytes(3) <= data.at(i),
            "D overlaps an operand");
  }
  std::array<std::byte*, 2> scales{};
  for (int i = 0; i < 2; ++i) {
    const int64_t lines = i == 0 ? p.m() : p.n();
    if (p.scale(i) != nullptr) scales.at(i) = resolve(p.scale(i), 4 * (p.vector_scales() ? lines : 1), 16);
  }
  enqueue(stream, [=, alpha_value = *static_cast<const float*>(alpha),
                   beta_value = *static_cast<const float*>(beta)] {
    poison(room, room_bytes);
    multiply(p, alpha_value, beta_value, data, scales);
    return true;
  });
  return CUBLAS_STATUS_SUCCESS;
}
