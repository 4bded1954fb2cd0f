#include "torchtitan_cpp/graph/ops/routing.h"

#include <limits>

#include "torchtitan_cpp/graph/ops/row_op.h"

namespace titan {
namespace {

constexpr float kInfinite = std::numeric_limits<float>::infinity();

// Of a token's chosen scores. Never 0, which padding would give.
Expr chosen_sum(Expr scores, Expr chosen) {
  return max(row_sum(scores * chosen), std::numeric_limits<float>::min());
}

}  // namespace

Tensor softmax(Tensor logits) {
  const auto body = [](RowBuilder& b) {
    const Expr powers = exp(b.input(0) - row_max(b.input(0)));
    b.store(powers / row_sum(powers), DType::kFloat32);
  };
  const auto backward = [](const BackwardCall& call) -> Gradients {
    const auto chain = [](RowBuilder& b) {
      b.store(b.input(0) * (b.input(1) - row_sum(b.input(0) * b.input(1))), DType::kFloat32);
    };
    return {apply_rows("softmax_backward", {call.outputs[0], call.gradient()}, {chain})[0]};
  };
  return apply_rows("softmax", {logits}, {body, backward})[0];
}

// Each round finds the next score in the order, and its column. All up to the last one found are chosen.
Tensor top_k(Tensor scores, Tensor experts, Tensor sequences, int64_t count) {
  const auto body = [count](RowBuilder& b) {
    const Expr score = b.input(0);
    const Expr column = b.input(1);
    Expr is_later = 1;
    for (int64_t round = 0; round < count; ++round) {
      const Expr rest = round == 0 ? score : select(is_later, score, -kInfinite);
      const Expr best = row_max(rest);
      const Expr best_column = -row_max(select(equal(score, best) * is_later, -column, -kInfinite));
      is_later = select(equal(score, best), less(best_column, column), less(score, best));
    }
    b.store(select(less(b.input(2), 0), 0, 1 - is_later), DType::kFloat32);
  };
  return apply_rows("top_k", {scores, experts, sequences}, {body})[0];
}

Tensor gates_of(Tensor scores, Tensor chosen, bool normalizes) {
  const auto body = [normalizes](RowBuilder& b) {
    const Expr kept = b.input(0) * b.input(1);
    b.store(normalizes ? kept / chosen_sum(b.input(0), b.input(1)) : kept, DType::kFloat32);
  };
  const auto chain = [normalizes](RowBuilder& b) {
    const Expr gradient = b.input(2) * b.input(1);
    const Expr sum = chosen_sum(b.input(0), b.input(1));
    b.store(normalizes ? (gradient - row_sum(gradient * b.input(0)) / sum * b.input(1)) / sum : gradient,
            DType::kFloat32);
  };
  const auto backward = [chain](const BackwardCall& call) -> Gradients {
    return {apply_rows("gates_backward", {call.inputs[0], call.inputs[1], call.gradient()}, {chain})[0]};
  };
  return apply_rows("gates", {scores, chosen}, {body, backward})[0];
}

// Given the shares, the loss is linear in the probabilities, and so a sum over tokens with a weight for each.
Tensor balance_loss(Tensor probabilities, Tensor chosen, Tensor sequences, Tensor numbers,
                    int64_t per_token) {
  const Tensor membership =
      apply_rows("in_sequence", {sequences, numbers},
                 {[](RowBuilder& b) { b.store(equal(b.input(0), b.input(1)), DType::kFloat32); }})[0];
  const auto weigh = [per_token](RowBuilder& b) {
    const Expr assignments = max(row_sum(b.input(0)), 1);
    const Expr tokens = assignments / static_cast<float>(per_token);
    b.store(b.input(0) / assignments / tokens * static_cast<float>(b.cols()), DType::kFloat32);
  };
  const Tensor by_sequence =
      apply_rows("balance_weights", apply_op<SequenceSums>({membership, chosen}), {weigh})[0];
  const Tensor weights = apply_op<Matmul>({membership, by_sequence}, MatmulOptions{}, "weights_by_token")[0];
  const auto body = [](RowBuilder& b) { b.reduce_all(b.input(0) * b.input(1), Reduction::kSum); };
  const auto backward = [](const BackwardCall& call) -> Gradients {
    const auto chain = [](RowBuilder& b) { b.store(b.input(0) * b.input(1), DType::kFloat32); };
    return {apply_rows("balance_loss_backward", {call.inputs[1], call.gradient()}, {chain})[0]};
  };
  return apply_rows("balance_loss", {probabilities, weights}, {body, backward})[0];
}

Tensor expert_load(Tensor chosen) {
  return apply_rows("expert_load", {chosen},
                    {[](RowBuilder& b) { b.reduce_rows(b.input(0), Reduction::kSum); }})[0];
}

}  // namespace titan
