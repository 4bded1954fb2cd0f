#include "torchtitan_cpp/graph/ops/gather.h"

#include "torchtitan_cpp/base/error.h"

namespace titan {
namespace {

Resolution resolve_gather(std::span<const Type> inputs, Placement placement) {
  if (inputs[1].placement != Placement::kReplicate) {
    check(placement == Placement::kReplicate, "the indices of a sharded table must be replicated");
    placement = inputs[1].placement;
  }
  const GatherSpec spec{inputs[0].shape, inputs[1].shape.rows};
  return {{{signature_of(spec).outputs[0], placement}}, KernelSpec(spec)};
}

class EmbeddingBackward : public Op {
 public:
  explicit EmbeddingBackward(const Type& table) : Op("embedding_backward"), table_(table) {}

  Resolution resolve(std::span<const Type> inputs) const override {
    const ScatterAddSpec spec{inputs[0].shape, table_.shape.rows};
    const bool sees_all_ids = inputs[1].placement == Placement::kReplicate;
    return {{{signature_of(spec).outputs[0], sees_all_ids ? table_.placement : Placement::kPartialSum}},
            KernelSpec(spec)};
  }

 private:
  Type table_;
};

class SelectRows : public Op {
 public:
  explicit SelectRows(RowSelection selection) : Op("select_rows"), selection_(std::move(selection)) {}

  Resolution resolve(std::span<const Type> inputs) const override {
    check(inputs[0].placement != Placement::kShardRows, "cannot select among sharded rows");
    return resolve_gather(inputs, inputs[0].placement);
  }

  Gradients backward(const BackwardCall& call) const override {
    return {unselect_rows(call.gradient(), selection_, call.inputs[0].shape().rows)};
  }

 private:
  RowSelection selection_;
};

}  // namespace

Resolution Embedding::resolve(std::span<const Type> inputs) const {
  const Placement table = inputs[0].placement;
  return resolve_gather(inputs, table == Placement::kShardRows ? Placement::kPartialSum : table);
}

Gradients Embedding::backward(const BackwardCall& call) const {
  return {apply_op<EmbeddingBackward>({call.gradient(), call.inputs[1]}, call.inputs[0].type())[0]};
}

Tensor select_rows(Tensor x, const RowSelection& selection) {
  const Tensor ids = x.graph->input(Role::kTable, selection.ids, {{selection.count, 1, DType::kInt32}});
  return apply_op<SelectRows>({x, ids}, selection)[0];
}

}  // namespace titan
