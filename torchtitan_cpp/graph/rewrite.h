// The tools that passes share.
#pragma once

#include <functional>
#include <vector>

#include "torchtitan_cpp/graph/graph.h"

namespace titan {

struct RewriteRules {
  // The type of an input in the new graph. By default, the same.
  std::function<Type(const Port&, const Type&)> input;
  // What replaces a node's outputs, given its inputs in the new graph. Empty, or no rule, applies it again.
  std::function<Tensors(const Node&, const Tensors&)> node;
  int tensor_degree = 0;  // 0 keeps it
};

// Builds the graph anew, node by node, so that types and collectives follow from whatever the rules change.
Graph rewrite(const Graph& graph, const RewriteRules& rules);

// Applies a node's operation to other inputs.
Tensors reapply(const Node& node, const Tensors& inputs);

// Drops the nodes and inputs that no output needs.
void remove_dead_nodes(Graph& graph);

// Computes once what equal nodes compute, in the earliest phase that has one, and drops dead nodes.
// It would undo recomputation, so it runs before that.
void merge_equal_nodes(Graph& graph);

// Orders the nodes by phase, and within one runs the ready node with the lowest `priority` first.
// With no priorities the present order is kept where it can be.
void sort_nodes(Graph& graph, std::vector<int64_t> priority = {});

// How many inputs of nodes, and outputs of the graph, are this value.
int64_t count_readers(const Graph& graph, int value);

// By value, the index of the node that makes it; -1 for an input.
std::vector<int> producer_indices(const Graph& graph);

}  // namespace titan
