#include "float8/float8_linear.h"

#include <algorithm>
#include <map>

#include "torchtitan_cpp/graph/ops/pointwise.h"
#include "torchtitan_cpp/graph/ops/redistribute.h"
#include "torchtitan_cpp/graph/ops/row_op.h"
#include "torchtitan_cpp/graph/rewrite.h"

namespace titan {
namespace {

const char* product_name(LinearProduct product) {
  constexpr std::array kNames = {"float8_linear", "float8_linear_input_gradient",
                                 "float8_linear_weight_gradient"};
  return kNames.at(static_cast<size_t>(product));
}

// An operand as a scaled matmul takes it.
struct Quantized {
  Tensor data;
  Tensor inverse_scale;
};

Tensor tensor_amax(Tensor x) {
  return apply_rows("amax", {x}, {[](RowBuilder& b) { b.reduce_all(abs(b.input(0)), Reduction::kMax); }})[0];
}

Tensor row_amax(Tensor x) {
  return apply_rows("row_amax", {x},
                    {[](RowBuilder& b) { b.store(row_max(abs(b.input(0))), DType::kFloat32); }})[0];
}

Tensor column_amax(Tensor x) {
  return apply_rows("column_amax", {x},
                    {[](RowBuilder& b) { b.reduce_rows(abs(b.input(0)), Reduction::kMax); }})[0];
}

// The tensor's amax once per column, since a matmul cannot mix the two kinds of scale.
Tensor tensor_amax_per_column(Tensor x) {
  const Tensor columns = column_amax(x);
  const auto body = [](RowBuilder& b) { b.store(max(b.input(0), b.input(1)), DType::kFloat32); };
  return apply_rows("spread_amax", {columns, tensor_amax(columns)}, {body})[0];
}

// Equal amaxes and casts are written again for each product that needs them, and merged afterwards.
class Lowerer {
 public:
  explicit Lowerer(const Float8Lowering& lowering) : lowering_(lowering), recipe_(lowering.recipe) {}

  Tensor lower(const Float8Linear& op, const Tensors& inputs) {
    using enum Float8Operand;
    const Tensor first = inputs[0];
    const Tensor second = inputs[1];
    offsets_.assign(inputs.begin() + 2, inputs.end());
    if (lowering_.any_layout && !recipe_.rowwise) return lower_without_transposes(op, first, second);
    MatmulOptions options{.transpose_b = true,
                          .out_dtype = op.options().out_dtype,
                          .scaling = recipe_.rowwise ? MatmulScaling::kRowwise : MatmulScaling::kTensorwise,
                          .stacking = op.options().stacking};
    Quantized a;
    Quantized b;
    switch (op.product()) {
      case LinearProduct::kOutput:
        options.fast_accumulation = true;
        a = quantize(first, kInput, false);
        b = quantize(second, kWeight, false);
        break;
      case LinearProduct::kInputGradient:
        a = quantize(first, kGradOutput, false);
        b = quantize(second, kWeight, true);
        break;
      case LinearProduct::kWeightGradient:
        if (recipe_.high_precision_weight_gradient) {
          return apply_op<Matmul>(inputs, op.options(), "linear_weight_gradient")[0];
        }
        a = quantize(first, kGradOutput, true);
        b = quantize_saved_input(second);
    }
    return multiply(a, b, options, op.name());
  }

 private:
  Tensor multiply(const Quantized& a, const Quantized& b, const MatmulOptions& options,
                  const std::string& name) const {
    Tensors inputs = {a.data, b.data, a.inverse_scale, b.inverse_scale};
    inputs.insert(inputs.end(), offsets_.begin(), offsets_.end());
    return apply_op<Matmul>(inputs, options, name)[0];
  }

  // Each tensor has one cast, which merging leaves in the first phase that needs it.
  Tensor lower_without_transposes(const Float8Linear& op, Tensor first, Tensor second) {
    using enum Float8Operand;
    const bool is_output = op.product() == LinearProduct::kOutput;
    MatmulOptions options = op.options();
    options.scaling = MatmulScaling::kTensorwise;
    options.fast_accumulation = is_output;
    const Quantized a = quantize(first, is_output ? kInput : kGradOutput, false);
    const Quantized b =
        quantize(second, op.product() == LinearProduct::kWeightGradient ? kInput : kWeight, false);
    return multiply(a, b, options, op.name());
  }

  // Cast during the forward pass, with the other cast of `x`, so that one byte per element is saved.
  Quantized quantize_saved_input(Tensor x) {
    x.graph->phase = Phase::kForward;
    const Quantized result = quantize(x, Float8Operand::kInput, true);
    x.graph->phase = Phase::kBackward;
    return result;
  }

  Quantized quantize(Tensor x, Float8Operand operand, bool transposed) {
    if (recipe_.rowwise) {
      if (!transposed) return cast(x, row_amax(x), operand, false);
      const bool one_scale = operand == Float8Operand::kWeight && recipe_.high_precision_weight_gradient;
      return cast(x, one_scale ? tensor_amax_per_column(x) : column_amax(x), operand, true);
    }
    Graph& graph = *x.graph;
    Quantized whole;
    if (is_float8(x.shape().dtype)) {
      whole = {x, graph.input(Role::kScale, inverse_scale_name(graph.module), {})};
    } else if (const std::optional<Tensor> shard = shard_gathered_into(x)) {
      // Cast first, so that the all-gather moves one byte per element.
      whole = cast(*shard, amax_for_scale(*shard, operand), operand, false);
      whole.data = redistribute(whole.data, Placement::kReplicate);
    } else {
      return cast(x, amax_for_scale(x, operand), operand, transposed);
    }
    if (transposed) whole.data = transpose(whole.data);
    return whole;
  }

  static std::optional<Tensor> shard_gathered_into(Tensor x) {
    const Node* producer = x.graph->producer(x.id);
    const auto* move = producer != nullptr ? producer->as<Redistribute>() : nullptr;
    if (move == nullptr || !move->gathers()) return std::nullopt;
    return x.graph->tensor(producer->inputs[0]);
  }

  // Linears that read one tensor share its history, under the first one's name.
  Tensor amax_for_scale(Tensor x, Float8Operand operand) {
    Graph& graph = *x.graph;
    const Tensor own = tensor_amax(x);
    // The rows that reach a rank's experts change with the routing, so their past says little.
    if (!recipe_.is_delayed(operand) || (!offsets_.empty() && operand != Float8Operand::kWeight)) return own;
    const auto [site, is_new] = sites_.emplace(std::pair(x.id, operand), scale_site(graph.module, operand));
    if (is_new) graph.output(Role::kAmax, site->second, own);
    return lowering_.first_step ? own : graph.input(Role::kScale, site->second, {});
  }

  // The amax of a sharded tensor is partial, so its use here brings the all-reduce that gives all shards one
  // scale.
  Quantized cast(Tensor x, Tensor amax, Float8Operand operand, bool transposed) const {
    const Tensors scales = apply_rows("scale", {amax}, {[recipe = recipe_, operand](RowBuilder& b) {
                                        const Expr scale = recipe.scale_for(b.input(0), operand);
                                        b.store(scale, DType::kFloat32);
                                        b.store(1 / scale, DType::kFloat32);
                                      }});
    const auto body = [dtype = recipe_.dtype_of(operand)](RowBuilder& b) {
      b.store(b.input(0) * b.input(1), dtype);
    };
    return {apply_rows(transposed ? "transposed_cast" : "cast", {x, scales[0]},
                       {.body = body, .transposes = transposed})[0],
            scales[1]};
  }

  Float8Lowering lowering_;
  Float8Recipe recipe_;
  Tensors offsets_;  // of the product at hand, if it is grouped
  std::map<std::pair<int, Float8Operand>, std::string> sites_;
};

}  // namespace

Float8Linear::Float8Linear(LinearProduct product, DType dtype, bool is_grouped)
    : Matmul(options_of(product, dtype, is_grouped), product_name(product)), product_(product) {}

Resolution Float8Linear::resolve(std::span<const Type> inputs) const {
  return {Matmul::resolve(inputs).outputs, Unlowered{}};
}

Gradients Float8Linear::backward(const BackwardCall& call) const {
  const auto gradient = [&](LinearProduct which) {
    return apply_op<Float8Linear>(backward_inputs(call, which), which, options().out_dtype,
                                  options().stacking.has_value())[0];
  };
  const Tensor input_gradient = gradient(LinearProduct::kInputGradient);
  return {input_gradient, gradient(LinearProduct::kWeightGradient)};
}

Graph lower_float8_linears(const Graph& graph, const Float8Lowering& lowering) {
  Lowerer lowerer(lowering);
  const auto retype = [&](const Port& port, Type type) {
    const bool is_float8_weight = std::ranges::any_of(graph.nodes, [&](const Node& node) {
      return port.role == Role::kParameter && node.as<Float8Linear>() != nullptr &&
             node.inputs[1] == port.value;
    });
    if (is_float8_weight && lowering.weights_arrive_in_float8)
      type.shape.dtype = lowering.recipe.dtype_of(Float8Operand::kWeight);
    return type;
  };
  Graph lowered = rewrite(graph, {.input = retype, .node = [&](const Node& node, const Tensors& inputs) {
                                    const auto* op = node.as<Float8Linear>();
                                    return op != nullptr ? Tensors{lowerer.lower(*op, inputs)} : Tensors{};
                                  }});
  merge_equal_nodes(lowered);
  return lowered;
}

void take_transposed_weights(Graph& graph) {
  std::erase_if(graph.nodes, [&](const Node& node) {
    const Port* weight = node.as<Transpose>() != nullptr ? graph.input_port(node.inputs[0]) : nullptr;
    if (weight == nullptr || weight->role != Role::kParameter) return false;
    graph.inputs.push_back(Port{Role::kTransposedParameter, weight->name, node.outputs[0]});
    return true;
  });
}

void drop_float8_observations(Graph& graph) {
  std::erase_if(graph.outputs, [](const Port& port) { return port.role == Role::kAmax; });
  remove_dead_nodes(graph);
}

}  // namespace titan
