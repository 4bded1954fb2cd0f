#include "torchtitan_cpp/graph/ops/attention.h"

#include "torchtitan_cpp/base/error.h"

namespace titan {

Resolution Attention::resolve(std::span<const Type> inputs) const {
  const Type& q = inputs[0];
  const Type& k = inputs[1];
  const int64_t keys = k.shape.rows / options_.sequences;
  const AttentionSpec spec{.batch = options_.sequences,
                           .q_len = q.shape.rows / options_.sequences,
                           .kv_len = keys,
                           .heads = q.shape.cols / options_.head_dim,
                           .kv_heads = k.shape.cols / options_.head_dim,
                           .head_dim = options_.head_dim,
                           .dtype = q.shape.dtype,
                           .max_documents = options_.max_documents,
                           .backward = backward_,
                           .window = options_.window < keys ? options_.window : 0};
  const Signature signature = signature_of(spec);
  check(signature.inputs[0] == q.shape && signature.inputs[1] == k.shape && inputs[2] == k &&
            spec.heads % spec.kv_heads == 0 && q.placement == k.placement &&
            q.placement != Placement::kShardRows,
        "cannot attend with queries {} and keys {}", describe(q), describe(k));
  Resolution result{.work = KernelSpec(spec)};
  for (const Matrix& shape : signature.outputs) result.outputs.push_back({shape, q.placement});
  return result;
}

Gradients Attention::backward(const BackwardCall& call) const {
  const Tensors& in = call.inputs;
  Tensors inputs = {in[0], in[1], in[2], call.outputs[0], call.outputs[1], call.gradient()};
  inputs.insert(inputs.end(), in.begin() + 3, in.end());
  const Tensors results = apply_op<Attention>(inputs, options_, true);
  return {results.begin(), results.end()};
}

}  // namespace titan
