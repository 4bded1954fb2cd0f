// Operations on single elements, or pairs. Each computes in float32 and rounds once, to its first input's
// type.
#pragma once

#include "torchtitan_cpp/graph/ops/row_op.h"

namespace titan {

class Add : public RowOp {
 public:
  Add();
};

class Transpose : public RowOp {
 public:
  Transpose();
};

// Of values with one shape.
Tensor operator+(Tensor a, Tensor b);

Tensor scaled(Tensor x, float factor);

// Adds one row to every row.
Tensor add_bias(Tensor x, Tensor bias);

// x times the normal distribution function of x; or with its approximation by tanh, as in GPT-2.
Tensor gelu(Tensor x);
Tensor tanh_gelu(Tensor x);

Tensor relu(Tensor x);

// silu(gate) * up
Tensor swiglu(Tensor gate, Tensor up);

// The same, with each row times its float32 weight.
Tensor weighted_swiglu(Tensor gate, Tensor up, Tensor weights);

// Turns each pair of adjacent columns. The tables are [positions, head_dim] and repeat over sequences and
// heads: `cos` holds each cosine twice, `sin` each sine negated and then as it is.
Tensor rope(Tensor x, Tensor cos, Tensor sin);

Tensor transpose(Tensor x);

}  // namespace titan
