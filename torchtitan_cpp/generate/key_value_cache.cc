#include "torchtitan_cpp/generate/key_value_cache.h"

#include "torchtitan_cpp/graph/ops/attention.h"
#include "torchtitan_cpp/graph/ops/gather.h"
#include "torchtitan_cpp/graph/ops/row_op.h"
#include "torchtitan_cpp/graph/rewrite.h"
#include "torchtitan_cpp/models/model.h"

namespace titan {
namespace {

// rows, ids -> the cache. Each of its rows is zero until then and is written once, so adding is storing.
class StoreRows : public Op {
 public:
  explicit StoreRows(int64_t capacity) : Op("store_rows"), capacity_(capacity) {}

  Resolution resolve(std::span<const Type> inputs) const override {
    const ScatterAddSpec spec{.rows = inputs[0].shape, .table_rows = capacity_, .accumulate = true};
    return {{{signature_of(spec).outputs[0]}}, KernelSpec(spec)};
  }

 private:
  int64_t capacity_;
};

Tensor index_input(Graph& graph, const char* name, int64_t rows) {
  return graph.input(Role::kBatch, name, {{rows, 1, DType::kInt32}});
}

Tensor window_ending_with(Tensor fresh, const char* name, int64_t capacity) {
  Graph& graph = *fresh.graph;
  const Tensor cache =
      apply_op<StoreRows>({fresh, index_input(graph, kCacheRows, fresh.shape().rows)}, capacity)[0];
  graph.output(Role::kActivation, name, cache);
  const Tensor window = embedding(cache, index_input(graph, kWindowRows, capacity));
  const DType dtype = fresh.shape().dtype;
  if (dtype == DType::kFloat32) return window;
  return apply_rows("cast", {window}, {[dtype](RowBuilder& b) { b.store(b.input(0), dtype); }})[0];
}

}  // namespace

Graph with_key_value_cache(const Graph& graph, int64_t capacity) {
  const auto attend_to_cache = [&](const Node& node, const Tensors& inputs) -> Tensors {
    const auto* op = node.as<Attention>();
    if (op == nullptr) return {};
    const Tensor queries = inputs[0];
    return apply_op<Attention>({queries, window_ending_with(inputs[1], "keys", capacity),
                                window_ending_with(inputs[2], "values", capacity),
                                index_input(*queries.graph, kFirstKeys, queries.shape().rows)},
                               AttentionOptions{.head_dim = op->options().head_dim, .max_documents = 1});
  };
  return rewrite(graph, {.node = attend_to_cache});
}

}  // namespace titan
