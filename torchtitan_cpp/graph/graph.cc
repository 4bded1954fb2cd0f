#include "torchtitan_cpp/graph/graph.h"

#include <algorithm>
#include <array>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/graph/ops/redistribute.h"

namespace titan {
namespace {

std::vector<Type> types_of(const Tensors& tensors) {
  std::vector<Type> types;
  types.reserve(tensors.size());
  for (const Tensor& tensor : tensors) types.push_back(tensor.type());
  return types;
}

std::string describe(const Port& port) {
  constexpr std::array kRoles = {"activation",
                                 "activation_gradient",
                                 "parameter",
                                 "transposed_parameter",
                                 "parameter_gradient",
                                 "batch",
                                 "table",
                                 "scale",
                                 "amax",
                                 "loss",
                                 "group_losses",
                                 "aux_loss",
                                 "statistic",
                                 "logits",
                                 "cache"};
  return fmt::format("{} {} v{}", kRoles.at(static_cast<size_t>(port.role)), port.name, port.value);
}

}  // namespace

Placement transposed(Placement placement) {
  if (placement == Placement::kShardRows) return Placement::kShardCols;
  return placement == Placement::kShardCols ? Placement::kShardRows : placement;
}

std::string describe(const Type& type) {
  constexpr std::array kPlacements = {"", "@rows", "@cols", "@sum", "@max"};
  return describe(type.shape) + kPlacements.at(static_cast<size_t>(type.placement));
}

Type Tensor::type() const { return graph->types.at(id); }

Tensor BackwardCall::gradient(size_t output) const {
  const std::optional<Tensor>& found = output_gradients.at(output);
  if (!found) fail("output {} has no gradient", output);
  return *found;
}

Placement Op::required_placement(std::span<const Type> inputs, size_t input) const {
  return is_partial(inputs[input].placement) ? Placement::kReplicate : inputs[input].placement;
}

Gradients Op::backward(const BackwardCall& /*call*/) const { fail("{} has no derivative", name_); }

Tensor Graph::input(Role role, const std::string& name, const Type& type) {
  for (const Port& port : inputs) {
    if (port.role != role || port.name != name) continue;
    check(types[port.value] == type, "the input {} has two types", name);
    return tensor(port.value);
  }
  types.push_back(type);
  inputs.push_back({role, name, static_cast<int>(types.size()) - 1});
  return tensor(inputs.back().value);
}

void Graph::output(Role role, const std::string& name, Tensor value) {
  check(value.graph == this, "the output {} belongs to another graph", name);
  outputs.push_back({role, name, value.id});
}

Tensors Graph::apply(std::shared_ptr<const Op> op, Tensors arguments) {
  const std::vector<Type> given = types_of(arguments);
  Node node{.module = module, .phase = phase};
  for (size_t i = 0; i < arguments.size(); ++i) {
    check(arguments[i].graph == this, "an input of {} belongs to another graph", op->name());
    arguments[i] = redistribute(arguments[i], op->required_placement(given, i));
    node.inputs.push_back(arguments[i].id);
  }
  Resolution resolution = op->resolve(types_of(arguments));
  Tensors results;
  for (const Type& type : resolution.outputs) {
    node.outputs.push_back(static_cast<int>(types.size()));
    results.push_back(tensor(node.outputs.back()));
    types.push_back(type);
  }
  node.op = std::move(op);
  node.work = std::move(resolution.work);
  nodes.push_back(std::move(node));
  return results;
}

const Node* Graph::producer(int value) const {
  const auto found = std::ranges::find_if(
      nodes, [&](const Node& node) { return std::ranges::count(node.outputs, value) > 0; });
  return found == nodes.end() ? nullptr : &*found;
}

const Port* Graph::input_port(int value) const {
  const auto found = std::ranges::find(inputs, value, &Port::value);
  return found == inputs.end() ? nullptr : &*found;
}

std::string describe(const Graph& graph) {
  std::string text;
  for (const Port& port : graph.inputs) {
    text += fmt::format("input {}: {}\n", describe(port), describe(graph.types[port.value]));
  }
  for (const Node& node : graph.nodes) {
    text += std::string_view("FBW").at(static_cast<size_t>(node.phase));
    for (const int value : node.outputs) text += fmt::format(" v{}:{}", value, describe(graph.types[value]));
    text += fmt::format(" = {}", node.op->name());
    for (const int value : node.inputs) text += fmt::format(" v{}", value);
    text += fmt::format("  [{}] {}\n", node.module, describe(node.work));
  }
  for (const Port& port : graph.outputs) text += fmt::format("output {}\n", describe(port));
  return text;
}

}  // namespace titan
