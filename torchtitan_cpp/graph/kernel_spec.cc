#include "torchtitan_cpp/graph/kernel_spec.h"

#include <fmt/core.h>

#include <array>

#include "torchtitan_cpp/base/error.h"

namespace titan {
namespace {

Signature signature(const RowProgram& program) {
  Signature result{.inputs = program.inputs};
  for (const RowOutput& output : program.outputs) result.outputs.push_back(program.shape_of(output));
  return result;
}

Signature signature(const MatmulSpec& s) {
  Signature result{.inputs = {s.transpose_a ? Matrix{s.k, s.m, s.a_dtype} : Matrix{s.m, s.k, s.a_dtype},
                              s.transpose_b ? Matrix{s.n, s.k, s.b_dtype} : Matrix{s.k, s.n, s.b_dtype}},
                   .outputs = {{s.m, s.n, s.out_dtype}}};
  if (s.scaling != MatmulScaling::kNone) {
    const bool rowwise = s.scaling == MatmulScaling::kRowwise;
    result.inputs.push_back({rowwise ? s.m : 1, 1});
    result.inputs.push_back({rowwise ? s.n : 1, 1});
  }
  check(!s.has_addend || !s.accumulate, "a matmul with an addend cannot also accumulate");
  if (s.has_addend) result.inputs.push_back(result.outputs[0]);
  return result;
}

Signature signature(const GroupedMatmulSpec& s) {
  const bool stacks_outputs = s.stacking == Stacking::kOutputs;
  check(!(stacks_outputs ? s.each.has_addend : s.each.accumulate),
        "this grouped matmul cannot add to its product");
  Signature result = signature(s.each);
  const DType b_dtype = s.each.b_dtype;
  result.inputs[1] =
      s.each.transpose_b ? Matrix{s.b_cols(), s.b_rows(), b_dtype} : Matrix{s.b_rows(), s.b_cols(), b_dtype};
  if (s.each.scaling == MatmulScaling::kRowwise) result.inputs[3].rows = s.b_cols();
  result.inputs.insert(result.inputs.begin() + static_cast<int64_t>(s.offsets_input()),
                       {s.groups + 1, 1, DType::kInt32});
  if (stacks_outputs) result.outputs[0].rows *= s.groups;
  return result;
}

Signature signature(const AssignSpec& s) {
  check(s.rows % (s.has_segments ? s.groups : s.alignment) == 0, "{} rows do not divide evenly", s.rows);
  if (s.tokens * s.groups > INT32_MAX)
    refuse("{} tokens at once are too many for {} experts; lower training.batch_size", s.tokens, s.groups);
  const Matrix by_row{s.rows, 1, DType::kInt32};
  return {{{s.tokens, s.groups * s.width}},
          {{s.groups + 1, 1, DType::kInt32}, by_row, by_row, {s.tokens, s.groups, DType::kInt32}, {}}};
}

Signature signature(const CollectSpec& s) {
  return {{s.rows, {s.tokens, s.groups, DType::kInt32}}, {{s.tokens, s.rows.cols, s.rows.dtype}}};
}

Signature signature(const AttentionSpec& s) {
  const Matrix q{s.batch * s.q_len, s.heads * s.head_dim, s.dtype};
  const Matrix kv{s.batch * s.kv_len, s.kv_heads * s.head_dim, s.dtype};
  const Matrix stats{q.rows, s.heads};
  Signature result =
      s.backward ? Signature{{q, kv, kv, q, stats, q}, {q, kv, kv}} : Signature{{q, kv, kv}, {q, stats}};
  if (s.max_documents > 0) result.inputs.push_back({q.rows, 1, DType::kInt32});
  return result;
}

Signature signature(const GatherSpec& s) {
  return {{s.table, {s.count, 1, DType::kInt32}}, {{s.count, s.table.cols, s.table.dtype}}};
}

Signature signature(const ScatterAddSpec& s) {
  check(!is_float8(s.rows.dtype), "float8 rows have no scale, and cannot be added up");
  return {{s.rows, {s.rows.rows, 1, DType::kInt32}}, {{s.table_rows, s.rows.cols}}};
}

Signature signature(const ZeroSpec& s) { return {{}, {s.out}}; }

std::string text(const RowProgram& program) { return describe(program); }

std::string text(const MatmulSpec& s) {
  constexpr std::array kScalings = {"", " tensorwise", " rowwise"};
  const Signature shapes = signature(s);
  return fmt::format("matmul {} {}= {}{} {}{}{}{}{}", describe(shapes.outputs[0]), s.accumulate ? "+" : "",
                     describe(shapes.inputs[0]), s.transpose_a ? "^T" : "", describe(shapes.inputs[1]),
                     s.transpose_b ? "^T" : "", kScalings.at(static_cast<size_t>(s.scaling)),
                     s.fast_accumulation ? " fast" : "", s.has_addend ? " plus" : "");
}

std::string text(const GroupedMatmulSpec& s) {
  constexpr std::array kStackings = {"columns", "depth", "outputs"};
  return fmt::format("grouped {}, {} stacked by {}, aligned to {}, expecting {}", text(s.each), s.groups,
                     kStackings.at(static_cast<size_t>(s.stacking)), s.sizes.alignment, s.sizes.expected);
}

std::string text(const AssignSpec& s) {
  return fmt::format("assign {} tokens to {} groups of {} gates, in {} rows {}", s.tokens, s.groups, s.width,
                     s.rows,
                     s.has_segments ? "of equal segments" : fmt::format("aligned to {}", s.alignment));
}

std::string text(const CollectSpec& s) {
  return fmt::format("collect {} for {} tokens from {} groups", describe(s.rows), s.tokens, s.groups);
}

std::string text(const AttentionSpec& s) {
  return fmt::format(
      "attention{} {} batch={} q_len={} kv_len={} heads={} kv_heads={} head_dim={} documents={}{}",
      s.backward ? "_backward" : "", name_of(s.dtype), s.batch, s.q_len, s.kv_len, s.heads, s.kv_heads,
      s.head_dim, s.max_documents, s.window > 0 ? fmt::format(" window={}", s.window) : "");
}

std::string text(const GatherSpec& s) {
  return fmt::format("gather {} rows of {}", s.count, describe(s.table));
}

std::string text(const ScatterAddSpec& s) {
  return fmt::format("scatter_add {} rows {}= {}", s.table_rows, s.accumulate ? "+" : "", describe(s.rows));
}

std::string text(const ZeroSpec& s) { return "zero " + describe(s.out); }

}  // namespace

Signature signature_of(const KernelSpec& spec) {
  return std::visit([](const auto& s) { return signature(s); }, spec);
}

std::string describe(const KernelSpec& spec) {
  return std::visit([](const auto& s) { return text(s); }, spec);
}

const MatmulSpec* product_of(const KernelSpec& spec) {
  const auto* grouped = std::get_if<GroupedMatmulSpec>(&spec);
  return grouped != nullptr ? &grouped->each : std::get_if<MatmulSpec>(&spec);
}

double flops_of(const KernelSpec& spec) {
  if (const auto* s = std::get_if<GroupedMatmulSpec>(&spec))
    return flops_of(s->each) / static_cast<double>(s->grouped_length()) *
           static_cast<double>(s->sizes.expected);
  if (const auto* s = std::get_if<MatmulSpec>(&spec)) {
    return 2 * static_cast<double>(s->m * s->n) * static_cast<double>(s->k);
  }
  if (const auto* s = std::get_if<AttentionSpec>(&spec)) {
    const auto pairs_of_first = [s](int64_t positions) {
      const int64_t reach = s->window > 0 ? std::min(s->window, positions) : positions;
      return reach * (reach + 1) / 2 + (positions - reach) * reach;
    };
    const int64_t pairs = pairs_of_first(s->kv_len) - pairs_of_first(s->kv_len - s->q_len);
    const int products = s->backward ? 5 : 2;
    return 2.0 * products * static_cast<double>(pairs) *
           static_cast<double>(s->batch * s->heads * s->head_dim);
  }
  return 0;
}

}  // namespace titan
