#include "torchtitan_cpp/graph/rewrite.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <tuple>

#include "torchtitan_cpp/base/error.h"

namespace titan {

Graph rewrite(const Graph& graph, const RewriteRules& rules) {
  Graph result;
  result.tensor_degree = rules.tensor_degree > 0 ? rules.tensor_degree : graph.tensor_degree;
  Tensors moved(graph.types.size());
  for (const Port& port : graph.inputs) {
    const Type& type = graph.types[port.value];
    moved[port.value] = result.input(port.role, port.name, rules.input ? rules.input(port, type) : type);
  }
  for (const Node& node : graph.nodes) {
    Tensors inputs;
    for (const int value : node.inputs) inputs.push_back(moved[value]);
    result.module = node.module;
    result.phase = node.phase;
    Tensors outputs = rules.node ? rules.node(node, inputs) : Tensors{};
    if (outputs.empty()) outputs = reapply(node, inputs);
    check(outputs.size() >= node.outputs.size(), "a rewrite of {} lost an output", node.op->name());
    for (size_t i = 0; i < node.outputs.size(); ++i) moved[node.outputs[i]] = outputs[i];
  }
  for (const Port& port : graph.outputs) result.output(port.role, port.name, moved[port.value]);
  return result;
}

Tensors reapply(const Node& node, const Tensors& inputs) {
  return inputs.front().graph->apply(node.op, inputs);
}

void remove_dead_nodes(Graph& graph) {
  std::vector<bool> needed(graph.types.size());
  const auto is_dead = [&](const Node& node) {
    return std::ranges::none_of(node.outputs, [&](int value) { return needed[value]; });
  };
  for (const Port& port : graph.outputs) needed[port.value] = true;
  for (size_t i = graph.nodes.size(); i-- > 0;) {
    if (is_dead(graph.nodes[i])) continue;
    for (const int value : graph.nodes[i].inputs) needed[value] = true;
  }
  std::erase_if(graph.nodes, is_dead);
  std::erase_if(graph.inputs, [&](const Port& port) { return !needed[port.value]; });
}

void merge_equal_nodes(Graph& graph) {
  sort_nodes(graph);
  std::vector<int> canonical(graph.types.size());
  std::iota(canonical.begin(), canonical.end(), 0);
  std::map<std::string, const Node*> seen;
  for (Node& node : graph.nodes) {
    std::string key = fmt::format("{} {}", node.op->name(), describe(node.work));
    for (int& value : node.inputs) {
      value = canonical[value];
      key += fmt::format(" v{}", value);
    }
    for (const int value : node.outputs) key += describe(graph.types[value]);
    // Two parameters may have equal gradients, but each has its own memory.
    for (const Port& port : graph.outputs) {
      if (port.role == Role::kParameterGradient && port.value == node.outputs[0]) key += port.name;
    }
    const Node& first = *seen.emplace(key, &node).first->second;
    for (size_t i = 0; i < node.outputs.size(); ++i) canonical[node.outputs[i]] = first.outputs[i];
  }
  for (Port& port : graph.outputs) port.value = canonical[port.value];
  remove_dead_nodes(graph);
}

void sort_nodes(Graph& graph, std::vector<int64_t> priority) {
  const size_t count = graph.nodes.size();
  priority.resize(count);
  const std::vector<int> producers = producer_indices(graph);
  std::vector<std::vector<size_t>> consumers(count);
  std::vector<int> missing(count);
  std::set<std::tuple<Phase, int64_t, size_t>> ready;
  for (size_t i = 0; i < count; ++i) {
    for (const int value : graph.nodes[i].inputs) {
      if (producers[value] < 0) continue;
      check(graph.nodes[producers[value]].phase <= graph.nodes[i].phase, "{} reads from a later phase",
            graph.nodes[i].op->name());
      consumers[producers[value]].push_back(i);
      ++missing[i];
    }
    if (missing[i] == 0) ready.emplace(graph.nodes[i].phase, priority[i], i);
  }
  std::vector<Node> sorted;
  while (!ready.empty()) {
    const size_t next = std::get<size_t>(ready.extract(ready.begin()).value());
    sorted.push_back(std::move(graph.nodes[next]));
    for (const size_t i : consumers[next]) {
      if (--missing[i] == 0) ready.emplace(graph.nodes[i].phase, priority[i], i);
    }
  }
  check(sorted.size() == count, "the graph has a cycle");
  graph.nodes = std::move(sorted);
}

int64_t count_readers(const Graph& graph, int value) {
  int64_t count = std::ranges::count(graph.outputs, value, &Port::value);
  for (const Node& node : graph.nodes) count += std::ranges::count(node.inputs, value);
  return count;
}

std::vector<int> producer_indices(const Graph& graph) {
  std::vector<int> producers(graph.types.size(), -1);
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const int value : graph.nodes[i].outputs) producers[value] = static_cast<int>(i);
  }
  return producers;
}

}  // namespace titan
