#include "torchtitan_cpp/graph/differentiate.h"

#include <algorithm>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/graph/ops/matmul.h"
#include "torchtitan_cpp/graph/ops/pointwise.h"
#include "torchtitan_cpp/graph/ops/redistribute.h"
#include "torchtitan_cpp/graph/rewrite.h"

namespace titan {
namespace {

class Differentiator {
 public:
  explicit Differentiator(Graph& graph) : graph_(graph), gradients_(graph.types.size()) {}

  void run() {
    const std::vector<Node> forward = graph_.nodes;
    const std::vector<Port> inputs = graph_.inputs;
    graph_.phase = Phase::kBackward;
    for (const Port& port : graph_.outputs) seed(port);
    for (size_t i = forward.size(); i-- > 0;) propagate(forward[i]);
    for (const Port& port : inputs) expose(port);
  }

 private:
  void seed(const Port& port) {
    if (port.role == Role::kLoss) add_to(port.value, graph_.input(Role::kTable, kLossWeight, {}));
    if (port.role == Role::kAuxLoss) add_to(port.value, graph_.input(Role::kTable, kAuxLossWeight, {}));
    if (port.role == Role::kActivation) {
      const Type type = graph_.types[port.value];
      add_to(port.value, graph_.input(Role::kActivationGradient, port.name,
                                      {type.shape, gradient_placement(type.placement)}));
    }
  }

  void propagate(const Node& node) {
    if (std::ranges::none_of(node.outputs, [&](int value) { return gradients_[value].has_value(); })) return;
    graph_.module = node.module;
    BackwardCall call;
    for (const int value : node.inputs) call.inputs.push_back(graph_.tensor(value));
    for (const int value : node.outputs) {
      call.outputs.push_back(graph_.tensor(value));
      call.output_gradients.push_back(node.op->places_own_gradient() ? gradients_[value] : completed(value));
    }
    const Gradients results = node.op->backward(call);
    for (size_t i = 0; i < results.size(); ++i) {
      if (const std::optional<Tensor>& result = results[i]) add_to(node.inputs.at(i), *result);
    }
  }

  void expose(const Port& port) {
    if (port.role != Role::kActivation && port.role != Role::kParameter) return;
    const std::optional<Tensor> gradient =
        port.role == Role::kParameter ? gradients_[port.value] : completed(port.value);
    if (!gradient) fail("nothing depends on {}", port.name);
    graph_.output(port.role == Role::kParameter ? Role::kParameterGradient : Role::kActivationGradient,
                  port.name, *gradient);
  }

  std::optional<Tensor> completed(int value) {
    const std::optional<Tensor> gradient = gradients_[value];
    if (!gradient) return std::nullopt;
    return redistribute(*gradient, gradient_placement(graph_.types[value].placement));
  }

  void add_to(int value, Tensor term) {
    const Matrix shape = graph_.types[value].shape;
    check(term.shape().rows == shape.rows && term.shape().cols == shape.cols,
          "the gradient of {} in [{}] is {}", describe(shape), graph_.module, describe(term.shape()));
    std::optional<Tensor>& sum = gradients_[value];
    sum = sum ? *sum + term : term;
  }

  Graph& graph_;
  Gradients gradients_;  // by forward value
};

}  // namespace

void differentiate(Graph& graph) {
  Differentiator(graph).run();
  remove_dead_nodes(graph);
}

void drop_gradients(Graph& graph, const std::function<bool(const Port&)>& is_unwanted) {
  std::erase_if(graph.outputs, [&](const Port& port) {
    return (port.role == Role::kParameterGradient || port.role == Role::kActivationGradient) &&
           is_unwanted(port);
  });
  remove_dead_nodes(graph);
}

void split_gradient_sums(Graph& graph) {
  const auto is_grouped = [&](int value) {
    const Node* node = graph.producer(value);
    return node != nullptr && node->as<Matmul>() != nullptr && node->as<Matmul>()->options().stacking;
  };
  std::vector<Port> outputs;
  for (const Port& port : graph.outputs) {
    const Node* sum = port.role == Role::kParameterGradient ? graph.producer(port.value) : nullptr;
    const bool splits =
        sum != nullptr && sum->as<Add>() != nullptr && std::ranges::all_of(sum->inputs, is_grouped);
    for (const int value : splits ? sum->inputs : std::vector{port.value})
      outputs.push_back({port.role, port.name, value});
  }
  graph.outputs = std::move(outputs);
  remove_dead_nodes(graph);
}

void split_weight_gradients(Graph& graph) {
  const auto is_parameter_gradient = [&](int value) {
    return std::ranges::any_of(graph.outputs, [&](const Port& port) {
      return port.value == value && port.role == Role::kParameterGradient;
    });
  };
  const auto is_parameter = [&](int value) {
    const Port* port = graph.input_port(value);
    return port != nullptr && port->role == Role::kParameter;
  };
  for (Node& node : graph.nodes) {
    if (kernel_as<RowProgram>(node.work) == nullptr &&
        std::ranges::all_of(node.outputs, is_parameter_gradient) &&
        std::ranges::none_of(node.inputs, is_parameter)) {
      node.phase = Phase::kWeightGradient;
    }
  }
  sort_nodes(graph);
}

}  // namespace titan
