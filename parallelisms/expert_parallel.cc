#include "parallelisms/expert_parallel.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/graph/ops/dispatch.h"
#include "torchtitan_cpp/graph/ops/matmul.h"
#include "torchtitan_cpp/graph/ops/pointwise.h"
#include "torchtitan_cpp/graph/ops/redistribute.h"
#include "torchtitan_cpp/graph/rewrite.h"

namespace titan {
namespace {

constexpr int64_t kFloat8Rows = 16;  // a weight gradient sums over an expert's rows, in tensor cores' steps

// Of a token whose experts are drawn at random, the chance that one is among `own` of all.
double chance_of_visit(int64_t experts, int64_t own, int64_t per_token) {
  double miss = 1;
  for (int64_t i = 0; i < per_token; ++i)
    miss *= static_cast<double>(std::max<int64_t>(experts - own - i, 0)) / static_cast<double>(experts - i);
  return 1 - miss;
}

// The nodes from an assignment to its collection are held back, and then written once for each batch of
// tokens that this rank's experts get.
class ExpertRewriter {
 public:
  ExpertRewriter(const Graph& graph, const ExpertParallel& options, int rank,
                 std::map<std::string, Table>& tables)
      : graph_(graph), options_(options), rank_(rank), tables_(tables) {}

  Type input(const Port& port, Type type) const {
    const bool is_stack = std::ranges::any_of(graph_.nodes, [&](const Node& node) {
      return node.as<Matmul>() != nullptr && node.as<Matmul>()->options().stacking &&
             node.inputs[1] == port.value;
    });
    if (is_stack) type.shape.rows /= options_.degree;
    return type;
  }

  Tensors node(const Node& node, const Tensors& inputs) {
    const auto is_inside = [&](int value) { return inside_.contains(value); };
    if (node.as<Assign>() == nullptr && std::ranges::none_of(node.inputs, is_inside)) return {};
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!is_inside(node.inputs[i])) outside_[node.inputs[i]] = inputs[i];
    }
    held_.push_back(&node);
    if (node.as<Collect>() != nullptr) return {write_layer()};
    inside_.insert(node.outputs.begin(), node.outputs.end());
    return Tensors(node.outputs.size(), inputs[0]);  // nothing reads these
  }

 private:
  // Tokens with their gates of this rank's experts.
  struct Arrival {
    Tensor x;
    Tensor gates;
  };

  int gates_value() const { return held_[0]->inputs[0]; }
  int x_value() const { return held_[1]->inputs[0]; }  // the first node to use the assignment dispatches it
  int64_t per_token() const { return held_[0]->as<Assign>()->options().per_token; }

  Tensor write_layer() {
    const Arrival own{outside_.at(x_value()), outside_.at(gates_value())};
    const int64_t pairs = own.x.shape().rows * per_token();
    Tensor result;
    if (options_.degree == 1) {
      result = run_experts(own, pairs);
    } else {
      result = options_.all_to_all ? by_all_to_all(own)
                                   : reduce_scatter_rows(run_experts(gathered(own), pairs), Channel::kExpert,
                                                         options_.degree);
    }
    held_.clear();
    inside_.clear();
    return result;
  }

  Arrival gathered(const Arrival& own) {
    const int64_t experts = own.gates.shape().cols;
    const int64_t first = experts / options_.degree * rank_;
    const Table selection{{experts / options_.degree, experts},
                          [first](int64_t row, int64_t col) { return col == first + row ? 1.0 : 0.0; }};
    const Tensor gates = all_gather_rows(own.gates, Channel::kExpert, options_.degree);
    return {all_gather_rows(own.x, Channel::kExpert, options_.degree),
            float32_linear(gates, read(gates, "own_experts", selection))};
  }

  // The even and the odd tokens take turns, so that one half travels while the other is multiplied.
  Tensor by_all_to_all(const Arrival& own) {
    const auto [tokens, experts, dtype] = own.gates.shape();
    const int64_t halves = tokens % 2 == 0 ? 2 : 1;
    const int64_t width = experts / options_.degree;
    const int64_t segment = room_for(static_cast<double>(tokens) / static_cast<double>(halves) *
                                         chance_of_visit(experts, width, per_token()),
                                     tokens / halves);
    const auto exchange = [&](Tensor rows) {
      return all_to_all_rows(rows, Channel::kExpert, options_.degree);
    };
    Tensors results;
    for (int64_t half = 0; half < halves; ++half) {
      const Tensor gates = halves == 1 ? own.gates : every_other_row(own.gates, half);
      const Assignment ranks =
          assign(gates, {.width = width, .rows = segment * options_.degree, .has_segments = true});
      left_out_.push_back(ranks.left_out);
      const Arrival arrival{exchange(dispatch(own.x, ranks)), exchange(pick_gates(gates, ranks))};
      results.push_back(collect(exchange(run_experts(arrival, tokens / halves * per_token())), ranks));
    }
    if (options_.may_overflow())
      own.x.graph->output(Role::kStatistic, kOverflow,
                          std::accumulate(left_out_.begin() + 1, left_out_.end(), left_out_[0]));
    return halves == 1 ? results[0] : results[0] + results[1];
  }

  Tensor every_other_row(Tensor gates, int64_t first) {
    const Table mask{{2, 1}, [first](int64_t row, int64_t) { return row == first ? 1.0 : 0.0; }};
    return masked(gates, read(gates, fmt::format("rows_from_{}", first), mask));
  }

  static Tensor masked(Tensor x, Tensor mask) {
    const auto body = [](RowBuilder& b) { b.store(select(b.input(1), b.input(0), 0), DType::kFloat32); };
    const auto backward = [](const BackwardCall& call) -> Gradients {
      return {masked(call.gradient(), call.inputs[1])};
    };
    return apply_rows("masked", {x, mask}, {body, backward})[0];
  }

  int64_t room_for(double even_load, int64_t most) const {
    return static_cast<int64_t>(
        std::min(std::ceil(options_.capacity * even_load), static_cast<double>(most)));
  }

  // `pairs` is how many of a token and an expert an even load has.
  Tensor run_experts(const Arrival& arrival, int64_t pairs) {
    const auto [tokens, experts, dtype] = arrival.gates.shape();
    const int64_t room = room_for(static_cast<double>(pairs), tokens * std::min(per_token(), experts));
    const int64_t step = options_.alignment;
    const auto assignment =
        std::make_shared<const Assign>(AssignOptions{.per_token = per_token(),
                                                     .rows = round_up(room + experts * (step - 1), step),
                                                     .sizes = {step, std::min(pairs, room)}});
    std::map<int, Tensor> values = outside_;
    values[x_value()] = arrival.x;
    values[gates_value()] = arrival.gates;
    Graph& graph = *arrival.x.graph;
    for (const Node* node : held_) {
      Tensors inputs;
      for (const int value : node->inputs) inputs.push_back(values.at(value));
      graph.module = node->module;
      const Tensors outputs = graph.apply(node == held_[0] ? assignment : node->op, inputs);
      for (size_t i = 0; i < outputs.size(); ++i) values[node->outputs[i]] = outputs[i];
    }
    left_out_.push_back(values.at(held_[0]->outputs.back()));
    return values.at(held_.back()->outputs[0]);
  }

  Tensor read(Tensor beside, const std::string& name, const Table& table) {
    return beside.graph->input(Role::kTable, name, {(tables_[name] = table).shape});
  }

  const Graph& graph_;
  ExpertParallel options_;
  int rank_;
  std::map<std::string, Table>& tables_;
  std::vector<const Node*> held_;
  // Of the old graph's values: those that the held nodes make, and those that they read from elsewhere.
  std::set<int> inside_;
  std::map<int, Tensor> outside_;
  Tensors left_out_;
};

}  // namespace

// A step that has changed weights in its backward pass cannot run again.
ExpertParallel choose_expert_parallel(const JobConfig& config, const Model& model) {
  const JobConfig::Parallelism& asked = config.parallelism;
  const ModelArgs& args = model.args;
  ExpertParallel options{.degree = static_cast<int>(asked.expert_parallel_degree),
                         .alignment = config.float8.enable_float8_linear ? kFloat8Rows : 1};
  if (options.degree == 1) return options;
  const int64_t worst = options.degree * std::min(args.experts_per_token, args.n_experts / options.degree);
  const bool saves_rows =
      model.trains() && !config.optimizer.early_step_in_backward &&
      asked.expert_capacity_factor * static_cast<double>(args.experts_per_token) < static_cast<double>(worst);
  options.all_to_all = asked.expert_dispatch == "auto" ? saves_rows : asked.expert_dispatch == "all_to_all";
  if (options.all_to_all && saves_rows) options.capacity = asked.expert_capacity_factor;
  return options;
}

std::string describe(const ExpertParallel& options) {
  if (!options.all_to_all) return "an all-gather";
  return fmt::format(
      "an all-to-all, with room for {}",
      options.may_overflow() ? fmt::format("{} times an even load", options.capacity) : "any load");
}

Graph apply_expert_parallel(const Graph& graph, const ExpertParallel& options, int rank,
                            std::map<std::string, Table>& tables) {
  ExpertRewriter rewriter(graph, options, rank, tables);
  return rewrite(graph, {std::bind_front(&ExpertRewriter::input, &rewriter),
                         std::bind_front(&ExpertRewriter::node, &rewriter)});
}

void overlap_expert_exchanges(Graph& graph) {
  const std::vector<int> producers = producer_indices(graph);
  std::vector<int64_t> exchanges_before(graph.nodes.size());
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const int value : graph.nodes[i].inputs) {
      const int source = producers[value];
      if (source < 0 || graph.nodes[source].phase != graph.nodes[i].phase) continue;
      const auto* collective = std::get_if<Collective>(&graph.nodes[source].work);
      const bool is_exchange = collective != nullptr && collective->channel == Channel::kExpert;
      exchanges_before[i] = std::max(exchanges_before[i], exchanges_before[source] + (is_exchange ? 1 : 0));
    }
  }
  sort_nodes(graph, exchanges_before);
}

}  // namespace titan
