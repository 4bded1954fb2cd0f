#include "parallelisms/tensor_parallel.h"

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/graph/ops/gather.h"
#include "torchtitan_cpp/graph/ops/redistribute.h"
#include "torchtitan_cpp/graph/ops/row_op.h"
#include "torchtitan_cpp/graph/rewrite.h"

namespace titan {
namespace {

constexpr const char* kFirstOwnToken = "first_own_token";

Type shard(Matrix shape, Placement placement, int degree) {
  if (placement == Placement::kShardRows) shape.rows = ceil_div(shape.rows, degree);
  if (placement == Placement::kShardCols) shape.cols = ceil_div(shape.cols, degree);
  return {shape, placement};
}

Placement logits_placement(TensorParallel options) {
  return options.splits_loss ? Placement::kShardCols : Placement::kReplicate;
}

// The ids lie as the logits' columns do, padding included.
Type token_ids_type(const Matrix& ids, TensorParallel options) {
  return shard({1, round_up(ids.cols, options.degree)}, logits_placement(options), options.degree);
}

Type place_input(const Port& port, const Type& type, const Model& model, const Unit& unit,
                 TensorParallel options) {
  if (port.role == Role::kParameter) {
    const Parameter& parameter = model.parameter(unit.prefix, port.name);
    return shard(type.shape, parameter.is_vector() ? transposed(parameter.placement) : parameter.placement,
                 options.degree);
  }
  if (port.role == Role::kActivation) return shard(type.shape, Placement::kShardRows, options.degree);
  if (port.role == Role::kBatch)
    return shard(type.shape, model.inputs.at(port.name).placement, options.degree);
  return port.name == kTokenIds ? token_ids_type(type.shape, options) : type;
}

Tensor relative_to_own_tokens(Tensor ids) {
  const auto body = [](RowBuilder& b) { b.store(b.input(0) - b.input(1), DType::kInt32); };
  return apply_rows("own_token_ids", {ids, ids.graph->input(Role::kTable, kFirstOwnToken, {})}, {body})[0];
}

}  // namespace

Graph apply_tensor_parallel(const Graph& graph, const Model& model, const Unit& unit,
                            TensorParallel options) {
  const auto place_port = [&](const Port& port, const Type& type) {
    return place_input(port, type, model, unit, options);
  };
  const auto place_output = [&](const Node& node, Tensors inputs) -> Tensors {
    for (Tensor& input : inputs) {
      // The labels and their groups take the path of their tokens, and so end in the same order.
      const Port* port = input.graph->input_port(input.id);
      if (port != nullptr && port->role == Role::kBatch && unit.kind == UnitKind::kHead)
        input = redistribute(input, Placement::kReplicate);
    }
    if (node.as<Embedding>() != nullptr && inputs[0].placement() == Placement::kShardRows)
      inputs[1] = relative_to_own_tokens(inputs[1]);
    Tensors outputs = reapply(node, inputs);
    if (node.module.empty()) return outputs;
    const Placement declared = unit.module_outputs.at(node.module);
    const bool gives_logits = unit.kind == UnitKind::kHead && declared == Placement::kShardCols;
    outputs[0] = redistribute(outputs[0], gives_logits ? logits_placement(options) : declared);
    return outputs;
  };
  Graph placed = rewrite(graph, {place_port, place_output, options.degree});
  // Linears that read one input share its all-gather, and so the reduce-scatter of their gradients.
  merge_equal_nodes(placed);
  return placed;
}

void shard_tables_for_tensor_parallel(std::map<std::string, Table>& tables, TensorParallel options,
                                      int rank) {
  const Matrix all_ids = tables.at(kTokenIds).shape;
  const Type ids = token_ids_type(all_ids, options);
  const int64_t first_own = rank * ceil_div(all_ids.cols, options.degree);
  const int64_t first_logit = ids.placement == Placement::kShardCols ? first_own : 0;
  tables[kTokenIds] = {
      ids.shape, [=](int64_t, int64_t col) {
        return static_cast<double>(first_logit + col < all_ids.cols ? first_logit + col : -1);
      }};
  tables[kFirstOwnToken] = constant_table(static_cast<double>(first_own));
  tables[kFirstTensorRank] = constant_table(rank == 0 ? 1 : 0);
}

}  // namespace titan
