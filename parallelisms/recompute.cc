#include "parallelisms/recompute.h"

#include <algorithm>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/graph/ops/attention.h"
#include "torchtitan_cpp/graph/ops/matmul.h"
#include "torchtitan_cpp/graph/ops/redistribute.h"
#include "torchtitan_cpp/graph/rewrite.h"

namespace titan {
namespace {

// By node.
std::vector<bool> choose_repeated(const Graph& graph, Recomputation mode,
                                  const std::set<std::string>& always) {
  const auto is_vector = [&](int value) {
    return graph.types[value].shape.rows == 1 || graph.types[value].shape.cols == 1;
  };
  std::vector<bool> repeated;
  int matmuls = 0;
  for (const Node& node : graph.nodes) {
    const auto* move = node.as<Redistribute>();
    bool kept = node.as<Attention>() != nullptr || (move != nullptr && move->scatters()) ||
                std::ranges::all_of(node.outputs, is_vector);
    if (node.as<Matmul>() != nullptr && !node.module.empty())
      kept = !always.contains(node.module) && matmuls++ % 2 == 0;
    repeated.push_back(node.phase == Phase::kForward && (mode == Recomputation::kFull || !kept));
  }
  return repeated;
}

class Recomputer {
 public:
  Recomputer(Graph& graph, Recomputation mode, const std::set<std::string>& always)
      : graph_(graph),
        producers_(producer_indices(graph)),
        repeated_(choose_repeated(graph, mode, always)),
        copies_(graph.types.size(), -1) {}

  void run() {
    for (const Node& node : graph_.nodes) {
      if (node.phase == Phase::kForward) {
        result_.push_back(node);
      } else {
        append_reading_copies(node);
      }
    }
    graph_.nodes = std::move(result_);
    remove_dead_nodes(graph_);
  }

 private:
  // Each copy comes just before its first reader, which keeps its life short.
  void append_reading_copies(Node node) {
    for (int& value : node.inputs) {
      if (producers_[value] < 0 || !repeated_[producers_[value]]) continue;
      if (copies_[value] < 0) repeat(graph_.nodes[producers_[value]]);
      value = copies_[value];
    }
    result_.push_back(std::move(node));
  }

  void repeat(Node node) {
    node.phase = Phase::kBackward;
    for (int& value : node.outputs) {
      const Type type = graph_.types[value];
      copies_[value] = static_cast<int>(graph_.types.size());
      value = copies_[value];
      graph_.types.push_back(type);
    }
    append_reading_copies(std::move(node));
  }

  Graph& graph_;
  std::vector<int> producers_;
  std::vector<bool> repeated_;
  std::vector<int> copies_;  // by forward value
  std::vector<Node> result_;
};

}  // namespace

Recomputation recomputation_for(const JobConfig& config, int64_t layers, int64_t layer) {
  const JobConfig::ActivationCheckpoint& options = config.activation_checkpoint;
  if (options.is_fitted()) {
    // Spread evenly, so that every pipeline stage has its share, and from the first block, since the last
    // one's activations are needed again at once.
    const auto is_among = [&](int64_t count) {
      return ceil_div((layer + 1) * count, layers) > ceil_div(layer * count, layers);
    };
    const int64_t amount = config.memory_use.recomputation;
    if (amount > layers) return is_among(amount - layers) ? Recomputation::kFull : Recomputation::kPerOp;
    return is_among(amount) ? Recomputation::kPerOp : Recomputation::kNone;
  }
  if (options.mode == "none") return Recomputation::kNone;
  if (options.mode == "full") return Recomputation::kFull;
  if (options.selective_ac_option == "op") return Recomputation::kPerOp;
  return (layer + 1) % std::stoll(options.selective_ac_option) == 0 ? Recomputation::kFull
                                                                    : Recomputation::kNone;
}

std::set<std::string> always_recomputed(const JobConfig::ActivationCheckpoint& options, const Model& model,
                                        const Unit& block) {
  std::set<std::pair<int64_t, int64_t>> shapes;
  for (const std::string& name : options.per_op_sac_force_recompute_mm_shapes_by_fqns) {
    bool matches = name == "moe.router.gate";  // torchtitan's default, which a dense model lacks
    for (const Parameter& weight : model.parameters) {
      if (!weight.layer || weight.is_vector() || weight.module.find(name) == std::string::npos) continue;
      matches = true;
      if (weight.layer == block.layer()) shapes.emplace(weight.rows, weight.cols);
    }
    if (!matches) {
      refuse(
          "activation_checkpoint.per_op_sac_force_recompute_mm_shapes_by_fqns: no linear's name contains "
          "\"{}\". They are named like layers.0.attention.wq",
          name);
    }
  }
  std::set<std::string> modules;
  for (const Node& node : block.graph.nodes) {
    if (node.as<Matmul>() == nullptr) continue;
    const Matrix& weight = block.graph.types[node.inputs[1]].shape;
    if (shapes.contains({weight.rows, weight.cols})) modules.insert(node.module);
  }
  return modules;
}

void apply_recomputation(Graph& graph, Recomputation mode, const std::set<std::string>& always) {
  if (mode != Recomputation::kNone) Recomputer(graph, mode, always).run();
}

}  // namespace titan
