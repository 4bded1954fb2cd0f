// Runs one graph on the CPU, through the product's templates, memory plan and executor.
#pragma once

#include <map>
#include <random>
#include <string>
#include <vector>

#include "torchtitan_cpp/graph/graph.h"

namespace titan::testing {

// By port name; a gradient's name is prefixed with "d_".
using PortValues = std::map<std::string, std::vector<float>>;

// Runs every phase. The inputs are rounded to their ports' types.
PortValues run_graph(const Graph& graph, const PortValues& inputs, bool jit = false);

// Normal values for the float inputs that `values` lacks.
PortValues with_random_inputs(const Graph& graph, std::mt19937& random, PortValues values = {});

}  // namespace titan::testing
