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

// What holds a block for each group.
enum class Stacking : uint8_t {
  kColumns,  // `b` is [k, groups * n], and each group has some of the m rows: a linear layer's output
  kDepth,    // `b` is [groups * k, n], and likewise: its input gradient
  kOutputs,  // `out` is [groups * m, n], and each group sums over some of the k terms: its weight gradient
};

// What is known of the offsets of groups before they exist.
struct GroupSizes {
  int64_t alignment = 1;  // divides every offset
  int64_t expected = 0;   // the last offset, without padding, when the load is even

  bool operator==(const GroupSizes&) const = default;
};

// A product for each group, with sizes that are known only on the device. int32 offsets[groups + 1, 1] follow
// the scales, and come before any addend. They rise from 0, and group g has the rows or terms from offsets[g]
// up to offsets[g + 1]. Rows in no group become zeros, whatever the addend; so does the block of an empty
// group, unless it accumulates. Only kOutputs accumulates, and only the others take an addend.
struct GroupedMatmulSpec {
  MatmulSpec each;  // with all the rows or terms, in m or k
  int64_t groups = 1;
  Stacking stacking = Stacking::kColumns;
  GroupSizes sizes;

  // The sizes of `b` as it is multiplied.
  int64_t b_rows() const { return each.k * (stacking == Stacking::kDepth ? groups : 1); }
  int64_t b_cols() const { return each.n * (stacking == Stacking::kColumns ? groups : 1); }
  size_t offsets_input() const { return each.scaling == MatmulScaling::kNone ? 2 : 4; }
  int64_t grouped_length() const { return stacking == Stacking::kOutputs ? each.k : each.m; }
  bool operator==(const GroupedMatmulSpec&) const = default;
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

// Gives each pair of a token and a group that it goes to a row of its own: group by group, and within a group
// in the tokens' order. float32 gates[tokens, groups * width] say where a token goes: to each group of whose
// `width` gates any is not 0. A group starts at the next multiple of `alignment`, or with `has_segments` at
// its equal share of the rows. A pair for which there is no room is left out, and counted.
//
// -> int32 offsets[groups + 1, 1], as GroupedMatmulSpec takes them
//    int32 tokens[rows, 1], and pairs[rows, 1], which is token * groups + group; both -1 in an unused row
//    int32 places[tokens, groups]: each pair's row, or -1
//    float32 left_out[1, 1]
struct AssignSpec {
  int64_t tokens = 0;
  int64_t groups = 0;
  int64_t width = 1;
  int64_t rows = 0;  // a multiple of `alignment`, or with segments of `groups`
  int64_t alignment = 1;
  bool has_segments = false;

  bool operator==(const AssignSpec&) const = default;
};

// rows, int32 places[tokens, groups] -> out[tokens, rows.cols]: the sum of the rows that a token's places
// name, in float32 and in their order, rounded once to the type of `rows`. A place outside them is skipped.
struct CollectSpec {
  Matrix rows;
  int64_t tokens = 0;
  int64_t groups = 0;

  bool operator==(const CollectSpec&) const = default;
};

// -> out, all zero bits.
struct ZeroSpec {
  Matrix out;

  bool operator==(const ZeroSpec&) const = default;
};

using KernelSpec = std::variant<RowProgram, MatmulSpec, GroupedMatmulSpec, AttentionSpec, GatherSpec,
                                ScatterAddSpec, AssignSpec, CollectSpec, ZeroSpec>;

// The types and sizes of a plain or a grouped matmul; null for any other kernel.
const MatmulSpec* product_of(const KernelSpec& spec);

struct Signature {
  std::vector<Matrix> inputs;
  std::vector<Matrix> outputs;
};

Signature signature_of(const KernelSpec& spec);

// One line; equal for equal specs only.
std::string describe(const KernelSpec& spec);

// Multiplies and adds of matmul and attention, counting only the keys that causality and the window leave,
// and the rows that groups are expected to have. Other kernels count as 0.
double flops_of(const KernelSpec& spec);

}  // namespace titan
