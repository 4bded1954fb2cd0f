#include <algorithm>
#include <random>
#include <set>

#include "torchtitan_cpp/doctor/operation_cases.h"

namespace titan {
namespace {

// Replaces the arguments to which a spec gives a meaning.
class Generator {
 public:
  Generator(KernelArguments& arguments, uint32_t seed) : arguments_(arguments), engine_(seed) {}

  void fill_normal(HostMatrix& matrix) {
    std::normal_distribution<float> normal;
    for (int64_t i = 0; i < matrix.shape.elements(); ++i) matrix.set(i, normal(engine_));
  }

  void operator()(const RowProgram& program) {
    for (size_t i = 0; i < program.outputs.size(); ++i) {
      if (program.outputs[i].accumulate) fill_normal(arguments_.outputs[i]);
    }
  }

  void operator()(const MatmulSpec& spec) {
    std::uniform_real_distribution<float> factor(0.25F, 3);
    const size_t scales = spec.scaling == MatmulScaling::kNone ? 0 : 2;
    for (HostMatrix& factors : std::span(arguments_.inputs).subspan(2, scales)) {
      for (int64_t i = 0; i < factors.shape.elements(); ++i) factors.set(i, factor(engine_));
    }
    if (spec.accumulate) fill_normal(arguments_.outputs[0]);
  }

  void operator()(const AttentionSpec& spec) {
    if (spec.backward) {
      for (const int saved : {3, 4}) arguments_.inputs[saved] = poisoned(arguments_.inputs[saved].shape);
    }
    if (spec.max_documents == 0) return;
    for (int64_t sequence = 0; sequence < spec.batch; ++sequence) {
      std::set<int64_t> starts = {0};
      for (int64_t i = 1; i < spec.max_documents / spec.batch; ++i)
        starts.insert(between(0, spec.kv_len - 1));
      for (int64_t query = 0; query < spec.q_len; ++query) {
        const int64_t first_key = *std::prev(starts.upper_bound(query + spec.kv_len - spec.q_len));
        arguments_.inputs.back().set(sequence * spec.q_len + query, static_cast<float>(first_key));
      }
    }
  }

  void operator()(const GatherSpec& spec) { fill_ids(spec.table.rows); }

  void operator()(const ScatterAddSpec& spec) {
    fill_ids(spec.table_rows);
    if (spec.accumulate) fill_normal(arguments_.outputs[0]);
  }

  // The second group is empty, and the last rows are in none.
  void operator()(const GroupedMatmulSpec& spec) {
    (*this)(spec.each);
    const int64_t step = spec.sizes.alignment;
    std::vector<int64_t> ends(spec.groups);
    for (int64_t& end : ends) end = step * between(1, std::max<int64_t>(spec.grouped_length() / step - 1, 1));
    std::ranges::sort(ends);
    if (spec.groups > 2) ends[1] = ends[0];
    HostMatrix& offsets = arguments_.inputs[spec.offsets_input()];
    offsets.set(0, 0);
    for (int64_t group = 0; group < spec.groups; ++group)
      offsets.set(group + 1, static_cast<float>(ends[group]));
  }

  // A token goes to about a quarter of the groups.
  void operator()(const AssignSpec& spec) {
    HostMatrix& gates = arguments_.inputs[0];
    for (int64_t i = 0; i < gates.shape.elements(); ++i) {
      if (between(1, 4 * spec.width) > 1) gates.set(i, 0);
    }
  }

  void operator()(const CollectSpec& spec) { fill_ids(spec.rows.rows); }
  void operator()(const ZeroSpec& /*spec*/) {}

 private:
  int64_t between(int64_t low, int64_t high) { return std::uniform_int_distribution(low, high)(engine_); }

  // Starts with the table's edges, from inside and from outside, and a repeat.
  void fill_ids(int64_t table_rows) {
    const std::vector<int64_t> edges = {table_rows - 1, -1, 0, table_rows, 0};
    HostMatrix& ids = arguments_.inputs[1];
    for (int64_t i = 0; i < ids.shape.elements(); ++i) {
      ids.set(i, static_cast<float>(i < std::ssize(edges) ? edges[i] : between(-2, table_rows + 1)));
    }
  }

  KernelArguments& arguments_;
  std::mt19937 engine_;
};

}  // namespace

KernelArguments random_arguments(const KernelSpec& spec, uint32_t seed) {
  const Signature signature = signature_of(spec);
  KernelArguments arguments;
  Generator generator(arguments, seed);
  for (const Matrix& shape : signature.inputs) generator.fill_normal(arguments.inputs.emplace_back(shape));
  for (const Matrix& shape : signature.outputs) arguments.outputs.push_back(poisoned(shape));
  std::visit(generator, spec);
  return arguments;
}

}  // namespace titan
