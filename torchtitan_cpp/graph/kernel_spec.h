// What a device can run. A spec fixes every shape and type, so only addresses are left for the launch.
// A kernel's arguments are its inputs, then its outputs. They are aligned to their element size only, though
// the memory plan aligns whole values to 256 bytes. No size is zero.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "torchtitan_cpp/graph/matrix.h"
#include "torchtitan_cpp/graph/row_program.h"

namespace titan {

enum class MatmulScaling : uint8_t { kNone, kTensorwise, kRowwise };

// out[m,n] = a[m,k] b[k,n], summed in float32 and rounded once.
//
// Unscaled, `a` and `b` are both float32 or both bfloat16. Scaled, they are float8 (not both e5m2), and two
// float32 inputs follow them: the factors that dequantise `a` and `b`. Those are scalars, or rowwise m and n
// values. Any sizes and layouts are valid; a backend copies what its library does not take.
struct MatmulSpec {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  DType a_dtype = DType::kFloat32;
  DType b_dtype = DType::kFloat32;
  DType out_dtype = DType::kFloat32;  // float32, or bfloat16 unless the operands are float32
  bool transpose_a = false;           // stored as [k,m]
  bool transpose_b = false;           // stored as [n,k]
  MatmulScaling scaling = MatmulScaling::kNone;
  bool fast_accumulation = false;  // permits float8 tensor cores to skip promoting partial sums
  bool accumulate = false;         // adds to a float32 `out`
  bool has_addend = false;         // or else: a last input, shaped like `out`, is added before the rounding

  bool operator==(const MatmulSpec&) const = default;
};

// Causal softmax(q k^T / sqrt(head_dim)) v, for float32 or bfloat16.
//
// q is [batch * q_len, heads * head_dim]; k and v are [batch * kv_len, kv_heads * head_dim]. Query head h
// uses key head h / (heads / kv_heads). The queries are the last q_len positions: query i sees keys up to i +
// kv_len - q_len, and of those at most the last `window`. With documents there is one more input, int32
// [batch * q_len, 1]: the first key that each query sees. It never falls along a sequence, and where it rises
// it is the query's own position.
//
// Forward:  q, k, v, [first_keys]                    -> out, stats
// Backward: q, k, v, out, stats, d_out, [first_keys] -> d_q, d_k, d_v
// `stats` is float32 [batch * q_len, heads] in size; its layout and content are the backend's own.
// cuDNN needs every argument aligned to 16 bytes, and CUDA's launch fails if one is not.
struct AttentionSpec {
  int64_t batch = 0;
  int64_t q_len = 0;
  int64_t kv_len = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  DType dtype = DType::kFloat32;
  int64_t max_documents = 0;  // in the whole batch; 0 for no document mask
  bool backward = false;
  int64_t window = 0;  // counts the query's own key; 0 for no limit

  // The first key that a query sees, but for documents.
  int64_t first_key(int64_t query) const {
    return window > 0 ? std::max<int64_t>(query + kv_len - q_len + 1 - window, 0) : 0;
  }
  bool operator==(const AttentionSpec&) const = default;
};

// table, int32 ids[count,1] -> out[count, table.cols]: row ids[i] of the table, or zeros if there is no such
// row.
struct GatherSpec {
  Matrix table;
  int64_t count = 0;

  bool operator==(const GatherSpec&) const = default;
};

// rows, int32 ids[rows.rows,1] -> float32 table[table_rows, rows.cols]: the sum of the rows with each id,
// added in their order. Ids outside the table are skipped. Other table rows become zero, unless accumulating.
struct ScatterAddSpec {
  Matrix rows;
  int64_t table_rows = 0;
  bool accumulate = false;

  bool operator==(const ScatterAddSpec&) const = default;
};

// -> out, all zero bits.
struct ZeroSpec {
  Matrix out;

  bool operator==(const ZeroSpec&) const = default;
};

using KernelSpec = std::variant<RowProgram, MatmulSpec, AttentionSpec, GatherSpec, ScatterAddSpec, ZeroSpec>;

struct Signature {
  std::vector<Matrix> inputs;
  std::vector<Matrix> outputs;
};

Signature signature_of(const KernelSpec& spec);

// One line; equal for equal specs only.
std::string describe(const KernelSpec& spec);

// Multiplies and adds of matmul and attention, counting only the keys that causality and the window leave.
// Other kernels count as 0.
double flops_of(const KernelSpec& spec);

}  // namespace titan
