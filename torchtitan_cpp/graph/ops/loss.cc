// The loss is three operations, cut where a vocabulary split over ranks needs an all-reduce. On one rank they
// fuse.
#include "torchtitan_cpp/graph/ops/loss.h"

#include <limits>

#include "torchtitan_cpp/graph/ops/row_op.h"

namespace titan {
namespace {

// The inputs of the operations below that read the logits.
enum Input : uint8_t { kLogits, kTokenIds, kLabels, kLargest, kSumGradient, kChosenGradient };

Expr unpadded_logits(RowBuilder& b) {
  return select(less(b.input(kTokenIds), 0), -std::numeric_limits<float>::infinity(), b.input(kLogits));
}

Expr exponentials(RowBuilder& b) { return exp(unpadded_logits(b) - b.input(kLargest)); }
Expr is_label(RowBuilder& b) { return equal(b.input(kTokenIds), b.input(kLabels)); }

// Any shift of a row gives the same loss, so no gradient flows through the largest logit.
Tensor largest_logit(Tensor logits, Tensor token_ids) {
  const auto body = [](RowBuilder& b) { b.store(row_max(unpadded_logits(b)), DType::kFloat32); };
  return apply_rows("largest_logit", {logits, token_ids}, {body})[0];
}

Gradients softmax_terms_backward(const BackwardCall& call) {
  const auto body = [](RowBuilder& b) {
    b.store(exponentials(b) * b.input(kSumGradient) + select(is_label(b), b.input(kChosenGradient), 0),
            b.dtype(kLogits));
  };
  Tensors inputs = call.inputs;
  inputs.insert(inputs.end(), {call.gradient(0), call.gradient(1)});
  return {apply_rows("softmax_terms_backward", inputs, {body})[0]};
}

// Per row: the sum of the exponentials, and the label's logit, both after the shift.
Tensors softmax_terms(const Tensors& inputs) {
  const auto body = [](RowBuilder& b) {
    b.store(row_sum(exponentials(b)), DType::kFloat32);
    b.store(row_sum(select(is_label(b), b.input(kLogits) - b.input(kLargest), 0)), DType::kFloat32);
  };
  return apply_rows("softmax_terms", inputs, {body, softmax_terms_backward});
}

// The inputs of the operations that read those terms.
enum Term : uint8_t { kSum, kChosen, kLabel, kFirstOther };

Expr if_counted(RowBuilder& b, Expr value) { return select(less(b.input(kLabel), 0), 0, value); }
Expr row_loss(RowBuilder& b) { return if_counted(b, log(b.input(kSum)) - b.input(kChosen)); }

Gradients total_loss_backward(const BackwardCall& call) {
  const auto body = [](RowBuilder& b) {
    const Expr gradient = select(less(b.input(1), 0), 0, b.input(2));
    b.store(gradient / b.input(0), DType::kFloat32);
    b.store(-gradient, DType::kFloat32);
  };
  const Tensors results =
      apply_rows("total_loss_backward", {call.inputs[kSum], call.inputs[kLabel], call.gradient()}, {body});
  return {results[0], results[1]};
}

}  // namespace

CrossEntropy::CrossEntropy(Tensor logits, Tensor labels, Tensor token_ids)
    : terms_(softmax_terms({logits, token_ids, labels, largest_logit(logits, token_ids)})) {
  terms_.push_back(labels);
}

Tensor CrossEntropy::sum() const {
  const auto body = [](RowBuilder& b) { b.reduce_all(row_loss(b), Reduction::kSum); };
  return apply_rows("total_loss", terms_, {body, total_loss_backward})[0];
}

Tensor CrossEntropy::sums_by_group(Tensor groups, Tensor group_ids) const {
  Tensors inputs = terms_;
  inputs.insert(inputs.end(), {groups, group_ids});
  const auto body = [](RowBuilder& b) {
    const Expr is_member = equal(b.input(kFirstOther), b.input(kFirstOther + 1));
    b.reduce_rows(select(is_member, row_loss(b), 0), Reduction::kSum);
  };
  return apply_rows("group_losses", inputs, {body})[0];
}

}  // namespace titan
