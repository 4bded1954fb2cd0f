#include "torchtitan_cpp/generate/key_value_cache.h"

#include <fmt/core.h>

#include <algorithm>

#include "torchtitan_cpp/graph/ops/attention.h"
#include "torchtitan_cpp/graph/ops/gather.h"
#include "torchtitan_cpp/graph/ops/row_op.h"
#include "torchtitan_cpp/graph/rewrite.h"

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

class CacheWriter {
 public:
  CacheWriter(Model& model, int64_t capacity)
      : model_(model), capacity_(capacity), tokens_(model.microbatch.tokens()) {}

  Tensors attend(AttentionOptions options, const Tensors& qkv) {
    const int64_t keys = options.window > 0 ? std::min(options.window + tokens_ - 1, capacity_) : capacity_;
    const int64_t earlier = keys - tokens_;  // the keys before the pass's first token
    Graph& graph = *qkv[0].graph;
    const Tensor rows = by_position(graph, fmt::format("rows_of_{}_keys", keys), keys,
                                    [=](int64_t position) { return position - earlier; });
    const Tensor first_keys = by_position(graph, fmt::format("first_of_{}_keys", keys), tokens_,
                                          [=, tokens = tokens_](int64_t position) {
                                            return std::max<int64_t>(earlier - position / tokens * tokens, 0);
                                          });
    options.max_documents = 1;
    return apply_op<Attention>(
        {qkv[0], through_cache(qkv[1], "keys", rows), through_cache(qkv[2], "values", rows), first_keys},
        options);
  }

 private:
  Tensor by_position(Graph& graph, const std::string& name, int64_t rows,
                     const std::function<int64_t(int64_t)>& index) {
    return model_.read(graph, name,
                       {{rows, 1, DType::kInt32},
                        [index](int64_t row, int64_t) { return static_cast<double>(index(row)); },
                        true});
  }

  Tensor through_cache(Tensor fresh, const char* name, Tensor rows) {
    Graph& graph = *fresh.graph;
    const Tensor cache = apply_op<StoreRows>({fresh, model_.read(graph, kPositions)}, capacity_)[0];
    graph.output(Role::kCache, name, cache);
    const Tensor gathered = embedding(cache, rows);
    const DType dtype = fresh.shape().dtype;
    if (dtype == DType::kFloat32) return gathered;
    return apply_rows("cast", {gathered}, {[dtype](RowBuilder& b) { b.store(b.input(0), dtype); }})[0];
  }

  Model& model_;
  int64_t capacity_;
  int64_t tokens_;
};

}  // namespace

void add_key_value_cache(Model& model, int64_t capacity) {
  CacheWriter writer(model, capacity);
  for (Unit& unit : model.units) {
    unit.graph = rewrite(unit.graph, {.node = [&](const Node& node, const Tensors& inputs) {
                           const auto* op = node.as<Attention>();
                           return op != nullptr ? writer.attend(op->options(), inputs) : Tensors{};
                         }});
  }
}

}  // namespace titan
