// Reverse-mode differentiation, as a rewrite of the graph.
#pragma once

#include <functional>

#include "torchtitan_cpp/graph/graph.h"

namespace titan {

// The table that holds the gradient of a kLoss output: one over the labels of the global batch. The loss is
// normalised here and nowhere else.
inline constexpr const char* kLossWeight = "loss_weight";
inline constexpr const char* kAuxLossWeight = "aux_loss_weight";  // likewise, of a kAuxLoss output

// Appends the backward nodes. Each activation output gains a gradient input, and each activation or parameter
// input a gradient output. A replicated parameter's gradient may be left as a partial sum.
void differentiate(Graph& graph);

// Leaves out the gradients for which `is_unwanted` holds, and all that only they needed.
void drop_gradients(Graph& graph, const std::function<bool(const Port&)>& is_unwanted);

// Where a parameter's gradient is the sum of two grouped products, makes each an output. The second then adds
// to the first in place.
void split_gradient_sums(Graph& graph);

// Moves to kWeightGradient the nodes that make parameter gradients and nothing else. They read no parameter.
// A row program stays, since it costs next to nothing where it fuses.
void split_weight_gradients(Graph& graph);

}  // namespace titan
