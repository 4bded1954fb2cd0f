#include "parallelisms/context_parallel.h"

#include <fmt/core.h>

#include "torchtitan_cpp/graph/ops/attention.h"
#include "torchtitan_cpp/graph/ops/gather.h"
#include "torchtitan_cpp/graph/ops/pointwise.h"
#include "torchtitan_cpp/graph/ops/redistribute.h"
#include "torchtitan_cpp/graph/rewrite.h"

namespace titan {
namespace {

// The indices for select_rows, both ways.
struct Selection {
  Tensor ids;
  Tensor inverse;
};

Tensor index_table(Graph& graph, std::map<std::string, Table>& tables, const std::string& name, int64_t count,
                   const std::function<int64_t(int64_t)>& index) {
  const Matrix shape{count, 1, DType::kInt32};
  tables[name] = {shape, [index](int64_t row, int64_t) { return static_cast<double>(index(row)); }};
  return graph.input(Role::kTable, name, {shape});
}

// A run's queries, among this rank's rows.
Selection run_queries(Graph& graph, const ContextLayout& layout, int run,
                      std::map<std::string, Table>& tables) {
  const int64_t length = layout.run_length();
  const int64_t local = layout.local_length();
  return {index_table(graph, tables, fmt::format("context.{}.queries", run), layout.sequences() * length,
                      [=](int64_t row) { return row / length * local + run * length + row % length; }),
          index_table(graph, tables, fmt::format("context.{}.query_places", run), layout.sequences() * local,
                      [=](int64_t row) {
                        return row % local / length == run ? row / local * length + row % length : -1;
                      })};
}

// The keys up to the end of a run, in order, among the gathered rows.
Selection run_keys(Graph& graph, const ContextLayout& layout, int run, std::map<std::string, Table>& tables) {
  const int64_t visible = layout.position(run * layout.run_length()) + layout.run_length();
  return {index_table(graph, tables, fmt::format("context.{}.keys", run), layout.sequences() * visible,
                      [=](int64_t row) { return layout.gathered_row({row / visible, row % visible}); }),
          index_table(graph, tables, fmt::format("context.{}.key_places", run),
                      layout.sequences() * layout.local_length() * layout.degree(), [=](int64_t row) {
                        const auto [sequence, position] = layout.gathered_token(row);
                        return position < visible ? sequence * visible + position : -1;
                      })};
}

// Each run is the tail of a prefix of its sequence, which is the shape that the attention kernel takes.
Tensor attend_by_runs(const Tensors& inputs, const AttentionOptions& options, const ContextLayout& layout,
                      std::map<std::string, Table>& tables) {
  Graph& graph = *inputs[0].graph;
  const Tensor keys = all_gather_rows(inputs[1], Channel::kContext, layout.degree());
  const Tensor values = all_gather_rows(inputs[2], Channel::kContext, layout.degree());
  const auto attend = [&](int run) {
    const Selection q = run_queries(graph, layout, run, tables);
    const Selection kv = run_keys(graph, layout, run, tables);
    Tensors selected = {select_rows(inputs[0], q.ids, q.inverse), select_rows(keys, kv.ids, kv.inverse),
                        select_rows(values, kv.ids, kv.inverse)};
    if (options.max_documents > 0) selected.push_back(select_rows(inputs[3], q.ids, q.inverse));
    return select_rows(attention(selected, options), q.inverse, q.ids);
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
    if (per_token || port.name == kRopeCos || port.name == kRopeSin) type.shape.rows /= layout.degree();
    return type;
  };
  const auto across_ranks = [&](const Node& node, const Tensors& inputs) -> Tensors {
    const auto* op = node.as<Attention>();
    if (op == nullptr) return {};
    const Tensor result = attend_by_runs(inputs, op->options(), layout, tables);
    return {result, result};  // nothing reads the statistics before differentiation
  };
  return rewrite(graph, {own_rows, across_ranks});
}

void shard_tables_for_context_parallel(std::map<std::string, Table>& tables, const ContextLayout& layout) {
  for (const char* name : {kRopeCos, kRopeSin}) {
    Table& table = tables.at(name);
    table = {{layout.local_length(), table.shape.cols},
             [layout, whole = table.element](int64_t row, int64_t col) {
               return whole(layout.position(row), col);
             }};
  }
}

}  // namespace titan
