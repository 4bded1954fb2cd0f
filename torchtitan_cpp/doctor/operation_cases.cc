#include "torchtitan_cpp/doctor/operation_cases.h"

#include <fmt/core.h>

#include <array>
#include <utility>

#include "torchtitan_cpp/graph/row_builder.h"

namespace titan {
namespace {

using Cases = std::vector<OperationCase>;
using enum DType;

std::string name_of_product(const MatmulSpec& s) {
  constexpr std::array kScalings = {"", "_tensorwise", "_rowwise"};
  return fmt::format("matmul_{}x{}x{}_{}{}_{}{}_{}_{}{}{}{}", s.m, s.n, s.k, name_of(s.a_dtype),
                     s.transpose_a ? "T" : "", name_of(s.b_dtype), s.transpose_b ? "T" : "",
                     s.accumulate ? "onto" : "to", name_of(s.out_dtype),
                     kScalings.at(static_cast<size_t>(s.scaling)), s.fast_accumulation ? "_fast" : "",
                     s.has_addend ? "_plus" : "");
}

void add_matmul(Cases& cases, const MatmulSpec& s) { cases.push_back({name_of_product(s), s}); }

void add_matmul_outputs(Cases& cases, MatmulSpec spec) {
  add_matmul(cases, spec);
  spec.accumulate = true;
  add_matmul(cases, spec);
  if (spec.a_dtype == kFloat32) return;
  spec.accumulate = false;
  spec.out_dtype = kBFloat16;
  add_matmul(cases, spec);
}

void add_matmuls(Cases& cases, int64_t m, int64_t n, int64_t k) {
  for (const DType dtype : {kFloat32, kBFloat16}) {
    for (const bool transpose_a : {false, true}) {
      for (const bool transpose_b : {false, true}) {
        add_matmul_outputs(cases, {m, n, k, dtype, dtype, kFloat32, transpose_a, transpose_b});
      }
    }
  }
  for (const MatmulScaling scaling : {MatmulScaling::kTensorwise, MatmulScaling::kRowwise}) {
    for (const auto& [a, b] : {std::pair{kFloat8E4M3, kFloat8E4M3}, std::pair{kFloat8E5M2, kFloat8E4M3},
                               std::pair{kFloat8E4M3, kFloat8E5M2}}) {
      add_matmul_outputs(cases, {m, n, k, a, b, kFloat32, false, true, scaling});
    }
    add_matmul(cases, {m, n, k, kFloat8E4M3, kFloat8E4M3, kBFloat16, false, true, scaling, true});
    for (const bool fast : {false, true})
      add_matmul(cases,
                 {m, n, k, kFloat8E4M3, kFloat8E4M3, kBFloat16, false, true, scaling, fast, false, true});
  }
  for (const DType dtype : {kFloat32, kBFloat16}) {
    for (const bool transpose_b : {false, true})
      add_matmul(cases, {m, n, k, dtype, dtype, dtype, false, transpose_b, MatmulScaling::kNone, false, false,
                         true});
  }
  // The two gradients of a float8 linear that makes no transposed copies.
  add_matmul(cases, {m, n, k, kFloat8E5M2, kFloat8E4M3, kBFloat16, false, false, MatmulScaling::kTensorwise});
  add_matmul(cases, {m, n, k, kFloat8E5M2, kFloat8E4M3, kFloat32, true, false, MatmulScaling::kTensorwise});
}

// The three products of a layer of experts, in each form that training gives them.
void add_grouped_matmuls(Cases& cases, int64_t rows, int64_t inputs, int64_t outputs,
                         int64_t float8_alignment) {
  using enum MatmulScaling;
  for (const auto& [dtype, scaling] : {std::pair{kFloat32, kNone},
                                       {kBFloat16, kNone},
                                       {kFloat8E4M3, kTensorwise},
                                       {kFloat8E4M3, kRowwise}}) {
    const bool is_scaled = scaling != kNone;
    const DType gradient = scaling == kTensorwise ? kFloat8E5M2 : dtype;
    const DType out = is_scaled ? kBFloat16 : dtype;
    const auto add = [&](const char* name, Stacking stacking, const MatmulSpec& each) {
      cases.push_back({fmt::format("grouped_{}_{}", name, name_of_product(each)),
                       GroupedMatmulSpec{each, 5, stacking, {is_scaled ? float8_alignment : 1, rows}}});
    };
    add("output", Stacking::kColumns,
        {rows, outputs, inputs, dtype, dtype, out, false, true, scaling, is_scaled});
    for (const bool adds : {false, true}) {
      add("input_gradient", Stacking::kDepth,
          {rows, inputs, outputs, gradient, dtype, out, false, is_scaled, scaling, false, false, adds});
      add("weight_gradient", Stacking::kOutputs,
          {outputs, inputs, rows, gradient, dtype, kFloat32, !is_scaled, is_scaled, scaling, false, adds});
    }
  }
}

// With room to spare, and without.
void add_routing(Cases& cases) {
  for (const AssignSpec& s :
       {AssignSpec{600, 7, 1, 1600, 16}, AssignSpec{300, 9, 1, 500}, AssignSpec{333, 4, 3, 600, 1, true},
        AssignSpec{333, 4, 2, 300, 1, true}, AssignSpec{1, 300, 1, 100}})
    cases.push_back({fmt::format("assign_{}_to_{}x{}_in_{}", s.tokens, s.groups, s.width, s.rows), s});
  for (const CollectSpec& s : {CollectSpec{{50, 300, kBFloat16}, 21, 8}, CollectSpec{{9, 19}, 3, 270}})
    cases.push_back({fmt::format("collect_{}_from_{}_{}", s.tokens, s.groups, name_of(s.rows.dtype)), s});
}

void add_attentions(Cases& cases) {
  // batch, q_len, kv_len, heads, kv_heads, head_dim
  const auto sliding = [](AttentionSpec spec, int64_t window) {
    spec.window = window;
    return spec;
  };
  const std::array shapes = {AttentionSpec{2, 128, 128, 4, 4, 16}, AttentionSpec{3, 77, 77, 6, 2, 24},
                             AttentionSpec{1, 45, 150, 4, 1, 64},  AttentionSpec{1, 40, 40, 2, 1, 128},
                             AttentionSpec{2, 1, 70, 3, 1, 32},    AttentionSpec{2, 9, 13, 3, 3, 6},
                             sliding({1, 150, 150, 2, 1, 64}, 17), sliding({2, 20, 99, 2, 2, 16}, 70)};
  for (AttentionSpec s : shapes) {
    for (const DType dtype : {kFloat32, kBFloat16}) {
      for (const bool documents : {false, true}) {
        for (const bool backward : {false, true}) {
          s.dtype = dtype;
          s.max_documents = documents ? 4 * s.batch : 0;
          s.backward = backward;
          cases.push_back(
              {fmt::format("attention_{}_{}x{}x{}_{}of{}x{}_{}{}{}", backward ? "backward" : "forward",
                           s.batch, s.q_len, s.kv_len, s.kv_heads, s.heads, s.head_dim, name_of(dtype),
                           documents ? "_documents" : "", s.window > 0 ? "_window" : ""),
               s});
        }
      }
    }
  }
}

void add_data_movement(Cases& cases, int64_t table_rows, int64_t cols, int64_t count) {
  for (const DType dtype : {kFloat32, kBFloat16}) {
    const std::string suffix = fmt::format("{}of{}x{}_{}", count, table_rows, cols, name_of(dtype));
    cases.push_back({"gather_" + suffix, GatherSpec{{table_rows, cols, dtype}, count}});
    cases.push_back({"scatter_to_" + suffix, ScatterAddSpec{{count, cols, dtype}, table_rows, false}});
    cases.push_back({"scatter_onto_" + suffix, ScatterAddSpec{{count, cols, dtype}, table_rows, true}});
  }
  for (const DType dtype : {kFloat32, kFloat8E4M3}) {
    cases.push_back(
        {fmt::format("zero_{}x{}_{}", count, cols, name_of(dtype)), ZeroSpec{{count, cols, dtype}}});
  }
}

RowProgram rms_norm(int64_t rows, int64_t cols) {
  RowBuilder b({{rows, cols, kBFloat16}, {1, cols}});
  const Expr x = b.input(0);
  const Expr factor = 1 / sqrt(row_sum(x * x) / static_cast<float>(cols) + 1e-5F);
  b.store(x * factor * b.input(1), kBFloat16);
  b.store(factor, kFloat32);
  return b.finish();
}

RowProgram log_softmax(int64_t rows, int64_t cols) {
  RowBuilder b({{rows, cols}});
  const Expr shifted = b.input(0) - row_max(b.input(0));
  b.store(shifted - log(row_sum(exp(shifted))), kFloat32);
  return b.finish();
}

RowProgram swiglu(int64_t rows, int64_t cols) {
  RowBuilder b({{rows, cols}, {rows, cols}});
  const Expr y = b.input(0) / (1 + exp(-b.input(0))) * b.input(1);
  b.store(y, kFloat32);
  b.reduce_all(abs(y), Reduction::kMax);
  b.reduce_rows(y * y, Reduction::kSum);
  return b.finish();
}

RowProgram rotate_pairs(int64_t rows, int64_t cols) {
  RowBuilder b({{2 * rows, 2 * cols}, {rows, cols}, {rows, cols}});
  b.store(b.input(0) * b.input(1) + swap_pairs(b.input(0)) * b.input(2), kFloat32);
  return b.finish();
}

RowProgram float8_casts(int64_t rows, int64_t cols) {
  RowBuilder b({{rows, cols, kBFloat16}});
  b.store(b.input(0) * 300, kFloat8E4M3);
  b.store_transposed(b.input(0) * 0.001F, kFloat8E5M2);
  return b.finish();
}

RowProgram stochastic_rounding(int64_t rows, int64_t cols) {
  RowBuilder b({{rows, cols}, {rows, 1}, {1, cols}});
  b.store(round_stochastically(b.input(0), hash(hash(b.input(1), 7), b.input(2))), kBFloat16);
  return b.finish();
}

void add_row_programs(Cases& cases, int64_t rows, int64_t cols) {
  const auto add = [&](const char* name, RowProgram program) {
    cases.push_back({fmt::format("row_{}_{}x{}", name, rows, cols), std::move(program)});
  };
  add("rms_norm", rms_norm(rows, cols));
  add("log_softmax", log_softmax(rows, cols));
  add("swiglu", swiglu(rows, cols));
  add("rotate_pairs", rotate_pairs(rows, cols));
  add("float8_casts", float8_casts(rows, cols));
  add("stochastic_rounding", stochastic_rounding(rows, cols));
}

}  // namespace

std::vector<OperationCase> operation_cases() {
  Cases cases;
  add_matmuls(cases, 96, 160, 64);
  add_matmuls(cases, 37, 21, 75);
  add_matmuls(cases, 1, 7, 3);
  add_grouped_matmuls(cases, 272, 48, 80, 16);
  add_grouped_matmuls(cases, 45, 21, 7, 1);
  add_routing(cases);
  add_attentions(cases);
  add_data_movement(cases, 96, 256, 640);
  add_data_movement(cases, 41, 19, 23);
  add_row_programs(cases, 48, 256);
  add_row_programs(cases, 13, 37);
  return cases;
}

void supply_saved_values(Device& device, const KernelSpec& spec, KernelArguments& arguments,
                         const RunOptions& options) {
  const auto* attention = std::get_if<AttentionSpec>(&spec);
  if (attention == nullptr || !attention->backward) return;
  AttentionSpec forward = *attention;
  forward.backward = false;
  std::vector<HostMatrix>& in = arguments.inputs;
  KernelArguments forward_arguments{{in.at(0), in.at(1), in.at(2)}, {in.at(3), in.at(4)}};
  if (forward.max_documents > 0) forward_arguments.inputs.push_back(in.back());
  const std::vector<HostMatrix> saved = run_kernel(device, forward, forward_arguments, options);
  in[3] = saved[0];
  in[4] = saved[1];
}

std::vector<HostMatrix> run_operation(Device& device, const KernelSpec& spec, KernelArguments arguments,
                                      const RunOptions& options) {
  supply_saved_values(device, spec, arguments, options);
  std::vector<HostMatrix> outputs = run_kernel(device, spec, arguments, options);
  const auto* attention = std::get_if<AttentionSpec>(&spec);
  if (attention != nullptr && !attention->backward) outputs.pop_back();
  return outputs;
}

}  // namespace titan
