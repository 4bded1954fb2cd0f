#include "parallelisms/context_parallel.h"

#include <fmt/core.h>

#include <numeric>

#include "torchtitan_cpp/graph/ops/attention.h"
#include "torchtitan_cpp/graph/ops/gather.h"
#include "torchtitan_cpp/graph/ops/pointwise.h"
#include "torchtitan_cpp/graph/ops/redistribute.h"
#include "torchtitan_cpp/graph/ops/routing.h"
#include "torchtitan_cpp/graph/rewrite.h"

namespace titan {
namespace {

using Tables = std::map<std::string, Table>;

Table index_table(int64_t count, const std::function<int64_t(int64_t)>& index) {
  return {{count, 1, DType::kInt32},
          [index](int64_t row, int64_t) { return static_cast<double>(index(row)); }};
}

// A run's queries, among this rank's rows.
RowSelection run_queries(const ContextLayout& layout, int run, Tables& tables) {
  const int64_t length = layout.run_length();
  const int64_t local = layout.local_length();
  RowSelection selection{fmt::format("context.{}.queries", run), fmt::format("context.{}.query_places", run),
                         layout.sequences() * length};
  tables[selection.ids] = index_table(
      selection.count, [=](int64_t row) { return row / length * local + run * length + row % length; });
  tables[selection.places] = index_table(layout.sequences() * local, [=](int64_t row) {
    return row % local / length == run ? row / local * length + row % length : -1;
  });
  return selection;
}

// The first position that a run's queries may see, or a little before it, which keeps the kernel's tiles
// whole.
int64_t first_visible(const ContextLayout& layout, int run, int64_t window) {
  if (window == 0) return 0;
  const int64_t tile = std::gcd(layout.run_length(), int64_t{128});
  return std::max<int64_t>(layout.position(run * layout.run_length()) + 1 - window, 0) / tile * tile;
}

// The keys from `first` up to the end of a run, in order, among the gathered rows.
RowSelection run_keys(const ContextLayout& layout, int run, int64_t first, Tables& tables) {
  const int64_t visible = layout.position(run * layout.run_length()) + layout.run_length() - first;
  const std::string from = first > 0 ? fmt::format("_from_{}", first) : "";
  RowSelection selection{fmt::format("context.{}.keys{}", run, from),
                         fmt::format("context.{}.key_places{}", run, from), layout.sequences() * visible};
  tables[selection.ids] = index_table(selection.count, [=](int64_t row) {
    return layout.gathered_row({row / visible, first + row % visible});
  });
  tables[selection.places] =
      index_table(layout.sequences() * layout.local_length() * layout.degree(), [=](int64_t row) {
        const auto [sequence, position] = layout.gathered_token(row);
        return position >= first && position < first + visible ? sequence * visible + position - first : -1;
      });
  return selection;
}

Tensor counted_from(Tensor first_keys, int64_t first) {
  if (first == 0) return first_keys;
  const auto body = [first](RowBuilder& b) {
    b.store(max(b.input(0) - static_cast<float>(first), 0), DType::kInt32);
  };
  return apply_rows("first_visible_keys", {first_keys}, {body})[0];
}

// Each run is the tail of the keys that it sees, which is the shape that the attention kernel takes.
Tensor attend_by_runs(const Tensors& inputs, const AttentionOptions& options, const ContextLayout& layout,
                      Tables& tables) {
  const Tensor keys = all_gather_rows(inputs[1], Channel::kContext, layout.degree());
  const Tensor values = all_gather_rows(inputs[2], Channel::kContext, layout.degree());
  const auto attend = [&](int run) {
    const RowSelection q = run_queries(layout, run, tables);
    const int64_t first = first_visible(layout, run, options.window);
    const RowSelection kv = run_keys(layout, run, first, tables);
    Tensors selected = {select_rows(inputs[0], q), select_rows(keys, kv), select_rows(values, kv)};
    if (options.max_documents > 0) selected.push_back(counted_from(select_rows(inputs[3], q), first));
    return unselect_rows(attention(selected, options), q, inputs[0].shape().rows);
  };
  Tensor result = attend(0);
  for (int run = 1; run < layout.runs(); ++run) result = result + attend(run);
  return result;
}

}  // namespace

int ContextLayout::runs_per_rank(int degree, const JobConfig& config) {
  return degree > 1 && config.parallelism.context_parallel_load_balancer != "none" ? 2 : 1;
}

ContextLayout::ContextLayout(const Microbatch& microbatch, int degree, int rank, const JobConfig& config)
    : degree_(degree),
      rank_(rank),
      runs_(runs_per_rank(degree, config)),
      sequences_(microbatch.sequences),
      run_length_(microbatch.seq_len / degree / runs_) {}

int64_t ContextLayout::position(int64_t local) const { return position_on(rank_, local); }

int64_t ContextLayout::position_on(int64_t rank, int64_t local) const {
  const int64_t run = local < run_length_ ? rank : int64_t{2} * degree_ - 1 - rank;
  return run * run_length_ + local % run_length_;
}

int64_t ContextLayout::gathered_row(Token token) const {
  const int64_t run = token.position / run_length_;
  const bool is_tail = run >= degree_;
  const int64_t rank = is_tail ? int64_t{2} * degree_ - 1 - run : run;
  return (rank * sequences_ + token.sequence) * local_length() + (is_tail ? run_length_ : 0) +
         token.position % run_length_;
}

ContextLayout::Token ContextLayout::gathered_token(int64_t row) const {
  const int64_t line = row / local_length();
  return {line % sequences_, position_on(line / sequences_, row % local_length())};
}

Graph apply_context_parallel(const Graph& graph, const ContextLayout& layout,
                             std::map<std::string, Table>& tables) {
  const auto own_rows = [&](const Port& port, Type type) {
    const bool per_token = port.role == Role::kActivation || port.role == Role::kBatch;
    if (per_token || (port.role == Role::kTable && tables.at(port.name).by_position))
      type.shape.rows /= layout.degree();
    return type;
  };
  const auto across_ranks = [&](const Node& node, const Tensors& inputs) -> Tensors {
    if (node.as<SequenceSums>() != nullptr)
      return {all_reduce(reapply(node, inputs)[0], Channel::kContext, Reduction::kSum)};
    const auto* op = node.as<Attention>();
    if (op == nullptr) return {};
    const Tensor result = attend_by_runs(inputs, op->options(), layout, tables);
    return {result, result};  // nothing reads the statistics before differentiation
  };
  return rewrite(graph, {own_rows, across_ranks});
}

void shard_tables_for_context_parallel(std::map<std::string, Table>& tables, const ContextLayout& layout) {
  for (auto& [name, table] : tables) {
    if (!table.by_position) continue;
    table.shape.rows = layout.local_length();
    table.element = [layout, whole = table.element](int64_t row, int64_t col) {
      return whole(layout.position(row), col);
    };
  }
}

}  // namespace titan
