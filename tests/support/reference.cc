#include "tests/support/reference.h"

#include "tests/support/attention_reference.h"
#include "tests/support/row_reference.h"

namespace titan::testing {
namespace {

using Outputs = std::vector<ExactArray>;

ExactArray initial_output(const KernelArguments& arguments, bool accumulate) {
  const HostMatrix& held = arguments.outputs[0];
  ExactArray out(held.shape.elements());
  for (int64_t i = 0; accumulate && i < std::ssize(out); ++i) out[i].add(held.get(i));
  return out;
}

Outputs compute(const MatmulSpec& s, const KernelArguments& arguments) {
  const std::vector<double> a = to_doubles(arguments.inputs[0]);
  const std::vector<double> b = to_doubles(arguments.inputs[1]);
  const auto factor = [&](int input, int64_t index) -> double {
    if (s.scaling == MatmulScaling::kNone) return 1;
    return arguments.inputs[input].get(s.scaling == MatmulScaling::kRowwise ? index : 0);
  };
  ExactArray out = initial_output(arguments, s.accumulate);
  for (int64_t i = 0; i < s.m; ++i) {
    for (int64_t j = 0; j < s.n; ++j) {
      Exact sum;
      for (int64_t p = 0; p < s.k; ++p) {
        sum.add(a[s.transpose_a ? p * s.m + i : i * s.k + p] * b[s.transpose_b ? j * s.k + p : p * s.n + j]);
      }
      out[i * s.n + j].add(sum, factor(2, i) * factor(3, j));
      if (s.has_addend) out[i * s.n + j].add(arguments.inputs.back().get(i * s.n + j));
    }
  }
  return {out};
}

Outputs compute(const GroupedMatmulSpec& spec, const KernelArguments& arguments) {
  const MatmulSpec& s = spec.each;
  const std::vector<HostMatrix>& in = arguments.inputs;
  const std::vector<double> a = to_doubles(in[0]);
  const std::vector<double> b = to_doubles(in[1]);
  const auto factor = [&](int input, int64_t index) -> double {
    return s.scaling == MatmulScaling::kNone
               ? 1
               : in[input].get(s.scaling == MatmulScaling::kRowwise ? index : 0);
  };
  const bool by_terms = spec.stacking == Stacking::kOutputs;
  ExactArray out = initial_output(arguments, s.accumulate);
  for (int64_t group = 0; group < spec.groups; ++group) {
    const auto is_own = [&](int64_t index) {
      return static_cast<float>(index) >= in[spec.offsets_input()].get(group) &&
             static_cast<float>(index) < in[spec.offsets_input()].get(group + 1);
    };
    for (int64_t at = 0; at < s.m * s.n; ++at) {
      const int64_t i = at / s.n;
      if (!by_terms && !is_own(i)) continue;
      const int64_t j = at % s.n + (spec.stacking == Stacking::kColumns ? group * s.n : 0);
      Exact sum;
      for (int64_t p = 0; p < s.k; ++p) {
        const int64_t q = p + (spec.stacking == Stacking::kDepth ? group * s.k : 0);
        if (!by_terms || is_own(p))
          sum.add(a[s.transpose_a ? p * s.m + i : i * s.k + p] *
                  b[s.transpose_b ? j * in[1].shape.cols + q : q * in[1].shape.cols + j]);
      }
      Exact& element = out[at + (by_terms ? group * s.m * s.n : 0)];
      element.add(sum, factor(2, i) * factor(3, j));
      if (s.has_addend) element.add(in.back().get(at));
    }
  }
  return {out};
}

Outputs compute(const AssignSpec& s, const KernelArguments& arguments) {
  const Exact none{-1};
  Outputs out = {ExactArray(1), ExactArray(s.rows, none), ExactArray(s.rows, none),
                 ExactArray(s.tokens * s.groups, none), ExactArray(1)};
  const auto exact = [](int64_t value) { return Exact{static_cast<double>(value)}; };
  int64_t row = 0;
  for (int64_t group = 0; group < s.groups; ++group) {
    const int64_t limit = s.has_segments ? row + s.rows / s.groups : s.rows;
    for (int64_t token = 0; token < s.tokens; ++token) {
      bool goes = false;
      for (int64_t i = 0; i < s.width; ++i) goes |= arguments.inputs[0].get(token, group * s.width + i) != 0;
      if (goes && row == limit) ++out[4][0].value;
      if (!goes || row == limit) continue;
      out[1][row] = exact(token);
      out[2][row] = exact(token * s.groups + group);
      out[3][token * s.groups + group] = exact(row++);
    }
    while (row < limit && (s.has_segments || row % s.alignment != 0)) ++row;
    out[0].push_back(exact(row));
  }
  return out;
}

Outputs compute(const CollectSpec& s, const KernelArguments& arguments) {
  ExactArray out = initial_output(arguments, false);
  for (int64_t pair = 0; pair < s.tokens * s.groups; ++pair) {
    const auto row = static_cast<int64_t>(arguments.inputs[1].get(pair));
    if (row < 0 || row >= s.rows.rows) continue;
    for (int64_t col = 0; col < s.rows.cols; ++col)
      out[pair / s.groups * s.rows.cols + col].add(arguments.inputs[0].get(row, col));
  }
  return {out};
}

Outputs compute(const AttentionSpec& s, const KernelArguments& arguments) {
  const std::vector<HostMatrix>& in = arguments.inputs;
  AttentionInputs inputs{to_doubles(in[0]), to_doubles(in[1]), to_doubles(in[2])};
  if (s.backward) inputs.d_out = to_doubles(in[5]);
  if (s.max_documents > 0) {
    for (const double key : to_doubles(in.back())) inputs.first_keys.push_back(static_cast<int64_t>(key));
  }
  return attention_reference(s, inputs);
}

Outputs compute(const GatherSpec& s, const KernelArguments& arguments) {
  ExactArray out = initial_output(arguments, false);
  for (int64_t row = 0; row < s.count; ++row) {
    const auto id = static_cast<int64_t>(arguments.inputs[1].get(row));
    if (id < 0 || id >= s.table.rows) continue;
    for (int64_t col = 0; col < s.table.cols; ++col) {
      out[row * s.table.cols + col].value = arguments.inputs[0].get(id, col);
    }
  }
  return {out};
}

Outputs compute(const ScatterAddSpec& s, const KernelArguments& arguments) {
  ExactArray table = initial_output(arguments, s.accumulate);
  for (int64_t row = 0; row < s.rows.rows; ++row) {
    const auto id = static_cast<int64_t>(arguments.inputs[1].get(row));
    if (id < 0 || id >= s.table_rows) continue;
    for (int64_t col = 0; col < s.rows.cols; ++col) {
      table[id * s.rows.cols + col].add(arguments.inputs[0].get(row, col));
    }
  }
  return {table};
}

Outputs compute(const ZeroSpec& /*s*/, const KernelArguments& arguments) {
  return {initial_output(arguments, false)};
}

Outputs compute(RowProgram program, KernelArguments arguments) {
  for (size_t i = 0; i < program.outputs.size(); ++i) {
    if (program.outputs[i].dtype == DType::kFloat32) continue;
    program.outputs[i].dtype = DType::kFloat32;
    arguments.outputs[i] = poisoned(program.shape_of(program.outputs[i]));
  }
  Outputs outputs;
  for (const HostMatrix& result : row_reference(program, arguments)) {
    ExactArray& out = outputs.emplace_back();
    for (const double value : to_doubles(result)) out.push_back({value, std::abs(value)});
  }
  return outputs;
}

}  // namespace

std::vector<double> to_doubles(const HostMatrix& matrix) {
  std::vector<double> values(matrix.shape.elements());
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = matrix.get(i);
  return values;
}

std::vector<ExactArray> reference_outputs(const KernelSpec& spec, const KernelArguments& arguments) {
  return std::visit([&](const auto& s) { return compute(s, arguments); }, spec);
}

}  // namespace titan::testing
