// Merges row programs, so that the values between them stay in registers.
#pragma once

#include "torchtitan_cpp/graph/graph.h"

namespace titan {

// Merges nodes of one phase when one feeds another, or when they read the same matrix. Pointwise work on
// whole rows also joins work on each head of them. Where they cannot merge, a reader computes a value again
// if that moves fewer bytes than storing it. No result changes by a bit: a value that is no longer stored is
// still rounded to its type. The last pass on a graph.
void fuse(Graph& graph);

// The nodes that launch a kernel.
int count_kernels(const Graph& graph);

}  // namespace titan
