#include "parallelisms/async_tensor_parallel.h"

#include <algorithm>
#include <map>
#include <set>

#include "torchtitan_cpp/graph/ops/matmul.h"
#include "torchtitan_cpp/graph/ops/redistribute.h"
#include "torchtitan_cpp/graph/ops/views.h"
#include "torchtitan_cpp/graph/rewrite.h"

namespace titan {
namespace {

bool gathers(const Node& node) {
  return node.as<Redistribute>() != nullptr && node.as<Redistribute>()->gathers();
}
bool scatters(const Node& node) {
  return node.as<Redistribute>() != nullptr && node.as<Redistribute>()->scatters();
}

// Whether each row of the results depends only on the same row of the first input, and of any like it.
bool works_row_by_row(const Node& node) {
  if (const auto* matmul = kernel_as<MatmulSpec>(node.work)) return !matmul->transpose_a;
  const auto* program = kernel_as<RowProgram>(node.work);
  return program != nullptr &&
         std::ranges::all_of(program->inputs,
                             [&](const Matrix& m) { return m.rows == 1 || m.rows == program->rows; }) &&
         std::ranges::all_of(program->outputs,
                             [](const RowOutput& o) { return o.extent.rows && !o.transposed; });
}

bool input_is_cut(const Node& node, size_t input) {
  if (const auto* program = kernel_as<RowProgram>(node.work)) return program->inputs[input].rows > 1;
  const auto* matmul = kernel_as<MatmulSpec>(node.work);
  if (matmul != nullptr && matmul->has_addend && input + 1 == node.inputs.size()) return true;
  return input == 0 || (input == 2 && matmul != nullptr && matmul->scaling == MatmulScaling::kRowwise);
}

// A collective and the nodes that run piece by piece with it.
struct Sites {
  std::vector<int> collective_of;  // by node; -1 for a node that stays whole
  int overlapped = 0;
};

Sites find_sites(const Graph& graph) {
  const std::vector<int> producers = producer_indices(graph);
  const int count = static_cast<int>(graph.nodes.size());
  std::vector<int> site(count, -1);
  const auto is_matmul = [&](int node) { return graph.nodes[node].as<Matmul>() != nullptr; };
  // Down from each all-gather, as far as the first matmul.
  for (int i = 0; i < count; ++i) {
    const Node& node = graph.nodes[i];
    const int source = producers[node.inputs[0]];
    if (gathers(node) || scatters(node)) {
      site[i] = i;
    } else if (source >= 0 && site[source] >= 0 && gathers(graph.nodes[site[source]]) && !is_matmul(source) &&
               graph.nodes[source].phase == node.phase && works_row_by_row(node)) {
      site[i] = site[source];
    }
  }
  // Up from each reduce-scatter, through the sums of partial products.
  for (int i = count; i-- > 0;) {
    if (site[i] < 0 || !scatters(graph.nodes[site[i]])) continue;
    std::span<const int> terms = graph.nodes[i].inputs;
    if (const auto* matmul = kernel_as<MatmulSpec>(graph.nodes[i].work))
      terms = terms.last(matmul->has_addend ? 1 : 0);
    for (const int value : terms) {
      const int source = producers[value];
      if (source >= 0 && graph.nodes[source].phase == graph.nodes[i].phase &&
          works_row_by_row(graph.nodes[source])) {
        site[source] = site[i];
      }
    }
  }
  std::set<int> overlapped;
  for (int i = 0; i < count; ++i) {
    if (site[i] >= 0 && is_matmul(i)) overlapped.insert(site[i]);
  }
  return {site, static_cast<int>(overlapped.size())};
}

// The new nodes run in the order of their priorities. Position p of the old graph owns the pieces + 2 from
// p * (pieces + 2) on. With 2 pieces, an all-gather at position 5 that feeds a matmul, and a reduce-scatter
// at 9 that a matmul feeds, give:
//
//   20  both all-gathers       37  matmul 0, then reduce-scatter 0
//   21  matmul 0               38  matmul 1, then reduce-scatter 1
//   22  matmul 1               39  a weight gradient, which hides reduce-scatter 1
class Splitter {
 public:
  Splitter(const Graph& graph, int pieces) : graph_(graph), pieces_(pieces), sites_(find_sites(graph)) {}

  int overlapped() const { return sites_.overlapped; }

  Graph run() {
    Graph result = rewrite(
        graph_, {.node = [this](const Node& node, const Tensors& inputs) { return split(node, inputs); }});
    schedule_operands_first(result);
    sort_nodes(result, priorities_);
    remove_dead_nodes(result);
    return result;
  }

 private:
  Tensors split(const Node& node, const Tensors& inputs) {
    const int index = static_cast<int>(&node - graph_.nodes.data());
    const Graph& result = *inputs[0].graph;
    const auto schedule_new_nodes = [&](int position, int turn) {
      priorities_.resize(result.nodes.size(), int64_t{position} * (pieces_ + 2) + turn);
    };
    const int site = sites_.collective_of[index];
    if (site < 0) {
      Tensors outputs = reapply(node, inputs);
      const int scatter = scatter_hidden_by(index);
      schedule_new_nodes(scatter >= 0 ? scatter : index, scatter >= 0 ? pieces_ + 1 : 0);
      return outputs;
    }
    // All of a site's all-gathers start at once; its other nodes take turns, a piece at a time.
    std::vector<Tensors> parts(node.outputs.size());
    for (int piece = 0; piece < pieces_; ++piece) {
      Tensors cut = inputs;
      for (size_t i = 0; i < cut.size(); ++i) {
        if (input_is_cut(node, i)) cut[i] = piece_of(cut[i], piece);
      }
      const Tensors outputs = reapply(node, cut);
      for (size_t i = 0; i < outputs.size(); ++i) parts[i].push_back(outputs[i]);
      schedule_new_nodes(site, gathers(node) ? 0 : piece + 1);
    }
    Tensors wholes;
    for (const Tensors& part : parts) {
      wholes.push_back(concat_rows(part));
      parts_[wholes.back().id] = part;
    }
    schedule_new_nodes(site, pieces_);
    return wholes;
  }

  // What a piece needs besides its rows, such as a cast of the weight, must not come later than the piece.
  void schedule_operands_first(const Graph& result) {
    const std::vector<int> producers = producer_indices(result);
    for (size_t i = result.nodes.size(); i-- > 0;) {
      for (const int value : result.nodes[i].inputs) {
        if (producers[value] >= 0)
          priorities_[producers[value]] = std::min(priorities_[producers[value]], priorities_[i]);
      }
    }
  }

  Tensor piece_of(Tensor whole, int piece) const {
    const auto known = parts_.find(whole.id);
    return known != parts_.end() ? known->second[piece] : row_piece(whole, piece, pieces_);
  }

  // A weight gradient waits until the reduce-scatter that is being fed has started, and hides its last piece.
  // Returns that reduce-scatter, or -1.
  int scatter_hidden_by(int index) const {
    const bool is_weight_gradient = std::ranges::any_of(graph_.outputs, [&](const Port& port) {
      return port.role == Role::kParameterGradient && port.value == graph_.nodes[index].outputs[0];
    });
    if (!is_weight_gradient || graph_.nodes[index].as<Matmul>() == nullptr) return -1;
    const int latest =
        *std::max_element(sites_.collective_of.begin(), sites_.collective_of.begin() + index + 1);
    return latest > index ? latest : -1;
  }

  const Graph& graph_;
  int pieces_;
  Sites sites_;
  std::vector<int64_t> priorities_;  // by node of the new graph
  std::map<int, Tensors> parts_;     // by value of the new graph
};

}  // namespace

int count_async_pieces(int64_t local_tokens, int degree) {
  for (int pieces = degree; pieces > 1; --pieces) {
    if (local_tokens % pieces == 0) return pieces;
  }
  // Each piece is a collective and a matmul of its own, so many small ones cost more than they hide.
  constexpr int kMostPiecesPerRank = 4;
  for (int pieces = degree + 1; pieces <= kMostPiecesPerRank * degree; ++pieces) {
    if (local_tokens % pieces == 0) return pieces;
  }
  return 1;
}

int apply_async_tensor_parallel(Graph& graph, int pieces) {
  Splitter splitter(graph, pieces);
  graph = splitter.run();
  return splitter.overlapped();
}

}  // namespace titan
