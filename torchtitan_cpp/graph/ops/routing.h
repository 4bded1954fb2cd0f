// Choosing experts. Everything here is float32, with a row per token and a column per expert.
#pragma once

#include "torchtitan_cpp/graph/ops/matmul.h"

namespace titan {

Tensor softmax(Tensor logits);

// 1 for the `count` largest scores of a token, of equal ones the first, and 0 for the rest. It has no
// derivative. `experts` is the row 0, 1, 2 and so on. A token whose number in `sequences` is negative is
// padding, and gets none.
Tensor top_k(Tensor scores, Tensor experts, Tensor sequences, int64_t count);

// The chosen scores, and 0 for the rest; if `normalizes`, over their sum.
Tensor gates_of(Tensor scores, Tensor chosen, bool normalizes);

// A sum over each sequence's tokens, to which every rank that holds some of them must add.
class SequenceSums : public Matmul {
 public:
  SequenceSums() : Matmul({.transpose_a = true}, "sequence_sums") {}
};

// This rank's tokens' part of the sum, over the sequences, of E times the sum over the E experts of (its
// share of the sequence's assignments x its mean probability there). `numbers` is the row 0, 1, 2 and so on,
// by sequence.
Tensor balance_loss(Tensor probabilities, Tensor chosen, Tensor sequences, Tensor numbers, int64_t per_token);

// How many tokens each expert has.
Tensor expert_load(Tensor chosen);

}  // namespace titan
