#include "torchtitan_cpp/compile/epilogues.h"

#include <algorithm>

#include "torchtitan_cpp/graph/ops/matmul.h"
#include "torchtitan_cpp/graph/ops/pointwise.h"
#include "torchtitan_cpp/graph/rewrite.h"

namespace titan {
namespace {

bool gives_parameter_gradient(const Graph& graph, const Node& node) {
  return std::ranges::any_of(graph.outputs, [&](const Port& port) {
    return port.role == Role::kParameterGradient && port.value == node.outputs[0];
  });
}

void set_options(Graph& graph, Node& matmul, const MatmulOptions& options) {
  matmul.op = std::make_shared<const Matmul>(options, matmul.op->name());
  std::vector<Type> inputs;
  inputs.reserve(matmul.inputs.size());
  for (const int value : matmul.inputs) inputs.push_back(graph.types[value]);
  const Resolution resolution = matmul.op->resolve(inputs);
  matmul.work = resolution.work;
  graph.types[matmul.outputs[0]] = resolution.outputs[0];
}

// Only the term that is made last is tried, so no matmul has to wait for its addend.
bool fold_add(Graph& graph, const Node& add) {
  if (add.as<Add>() == nullptr || gives_parameter_gradient(graph, add)) return false;
  const std::vector<int> producers = producer_indices(graph);
  const auto [addend, product] =
      std::ranges::minmax(add.inputs[0], add.inputs[1], {}, [&](int value) { return producers[value]; });
  if (producers[product] < 0) return false;
  Node& matmul = graph.nodes[producers[product]];
  const auto* op = matmul.as<Matmul>();
  if (op == nullptr || op->options().has_addend || matmul.phase != add.phase ||
      graph.types[addend] != graph.types[product] || count_readers(graph, product) > 1) {
    return false;
  }
  MatmulOptions options = op->options();
  options.has_addend = true;
  matmul.inputs.push_back(addend);
  matmul.outputs = add.outputs;
  set_options(graph, matmul, options);
  return true;
}

}  // namespace

void fold_adds_into_matmuls(Graph& graph) {
  for (auto node = graph.nodes.begin(); node != graph.nodes.end();)
    node = fold_add(graph, *node) ? graph.nodes.erase(node) : node + 1;
}

void narrow_weight_gradients(Graph& graph, DType dtype) {
  for (Node& node : graph.nodes) {
    const auto* matmul = node.as<Matmul>();
    if (matmul == nullptr || matmul->options().stacking || !gives_parameter_gradient(graph, node) ||
        graph.types[node.inputs[0]].shape.dtype == DType::kFloat32) {
      continue;
    }
    MatmulOptions options = matmul->options();
    options.out_dtype = dtype;
    set_options(graph, node, options);
  }
}

}  // namespace titan
