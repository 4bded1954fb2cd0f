#include "torchtitan_cpp/compile/fuse.h"

#include <algorithm>
#include <map>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/compile/split_rows.h"
#include "torchtitan_cpp/graph/rewrite.h"

namespace titan {
namespace {

// Beyond this many streams of memory a kernel runs out of registers for addresses.
constexpr size_t kMaxArguments = 20;

class Fused : public Op {
 public:
  using Op::Op;

  Resolution resolve(std::span<const Type> /*inputs*/) const override { fail("{} is already fused", name()); }
};

bool contains(const std::vector<int>& values, int value) { return std::ranges::count(values, value) > 0; }

const RowProgram& program_of(const Node& node) {
  return std::get<RowProgram>(std::get<KernelSpec>(node.work));
}

// Whether `inner` can run on the grid of `outer`. Work per row or per kernel costs nothing there, but work
// per column would be repeated on every row, and a sum would be taken in another order.
bool fits_in(const RowProgram& inner, const RowProgram& outer) {
  if (inner.rows == outer.rows && inner.cols == outer.cols) return true;
  return inner.cols == 1 && (inner.rows == 1 || inner.rows == outer.rows) &&
         std::ranges::count(inner.outputs, Reduction::kSum, &RowOutput::reduction) == 0;
}

bool stores_transposed(const RowProgram& program) {
  return std::ranges::any_of(program.outputs, &RowOutput::transposed);
}

// Whether merging saves a trip through memory, and `second` needs nothing that `first` has only once it ends.
bool worth_merging(const Node& first, const Node& second) {
  const RowProgram& a = program_of(first);
  const RowProgram& b = program_of(second);
  if (!fits_in(a, b) && !fits_in(b, a)) return false;
  if ((a.has_row_reduction() || b.has_row_reduction()) && (stores_transposed(a) || stores_transposed(b)))
    return false;
  bool saves = false;
  for (size_t i = 0; i < second.inputs.size(); ++i) {
    const Matrix& shape = b.inputs[i];
    const auto made = std::ranges::find(first.outputs, second.inputs[i]);
    if (made != first.outputs.end()) {
      const RowOutput& output = a.outputs[made - first.outputs.begin()];
      if (output.reduction || output.transposed || a.shape_of(output) != shape) return false;
      saves = true;
    } else if (contains(first.inputs, second.inputs[i])) {
      saves = saves || (shape.rows == std::max(a.rows, b.rows) && shape.cols == std::max(a.cols, b.cols));
    }
  }
  return saves;
}

// Whether a third node lies on a path between the two, so that it could run neither before nor after their
// merger.
bool has_detour(const Graph& graph, size_t first, size_t second) {
  std::vector<bool> downstream(graph.types.size());
  const auto is_downstream = [&](int value) { return downstream[value]; };
  for (size_t i = first + 1; i < second; ++i) {
    const bool follows = std::ranges::any_of(graph.nodes[i].inputs, [&](int value) {
      return is_downstream(value) || contains(graph.nodes[first].outputs, value);
    });
    for (const int value : graph.nodes[i].outputs) downstream[value] = follows;
  }
  return std::ranges::any_of(graph.nodes[second].inputs, is_downstream);
}

bool is_read_elsewhere(const Graph& graph, int value, const Node& except) {
  return std::ranges::count(graph.outputs, value, &Port::value) > 0 ||
         std::ranges::any_of(
             graph.nodes, [&](const Node& node) { return &node != &except && contains(node.inputs, value); });
}

// Replays a node's program in `builder`. `known` has the expression for each value that it may read.
void inline_node(const Graph& graph, const Node& node, const Node& last, RowBuilder& builder,
                 std::map<int, Expr>& known, std::vector<int>& stored) {
  const RowProgram& program = program_of(node);
  const std::vector<Expr> results = replay_rows(program, builder, [&](int index) {
    const Instruction& instruction = program.instructions[index];
    return instruction.opcode == Opcode::kLoad ? std::optional(known.at(node.inputs[instruction.input]))
                                               : std::nullopt;
  });
  for (size_t i = 0; i < program.outputs.size(); ++i) {
    const RowOutput& output = program.outputs[i];
    known.emplace(node.outputs[i], round_to(output.dtype, results[output.value]));
    if (!is_read_elsewhere(graph, node.outputs[i], last)) continue;
    builder.store_like(results[output.value], output);
    stored.push_back(node.outputs[i]);
  }
}

Node merge(const Graph& graph, const Node& first, const Node& second) {
  Node merged{.op = std::make_shared<Fused>(fmt::format("{}_{}", first.op->name(), second.op->name())),
              .module = first.module,
              .phase = first.phase};
  std::vector<Matrix> shapes;
  for (const Node* node : {&first, &second}) {
    for (const int value : node->inputs) {
      if (contains(merged.inputs, value) || contains(first.outputs, value)) continue;
      merged.inputs.push_back(value);
      shapes.push_back(graph.types[value].shape);
    }
  }
  RowBuilder builder(shapes);
  std::map<int, Expr> known;
  for (size_t i = 0; i < merged.inputs.size(); ++i)
    known.emplace(merged.inputs[i], builder.input(static_cast<int>(i)));
  inline_node(graph, first, second, builder, known, merged.outputs);
  inline_node(graph, second, second, builder, known, merged.outputs);
  merged.work = KernelSpec(builder.finish());
  return merged;
}

bool has_too_many_arguments(const Node& node) {
  return node.inputs.size() + node.outputs.size() > kMaxArguments;
}

// Merges node `second` into the nearest earlier node that takes it.
bool merge_upwards(Graph& graph, size_t second) {
  const Node& b = graph.nodes[second];
  if (kernel_as<RowProgram>(b.work) == nullptr) return false;
  // One that feeds it comes before one that only reads the same: the loss's total reads what its gradient
  // does, but would keep that out of the kernel that has the logits.
  for (const bool feeds : {true, false}) {
    for (size_t first = second; first-- > 0;) {
      const Node& a = graph.nodes[first];
      if (a.phase != b.phase) break;
      if (kernel_as<RowProgram>(a.work) == nullptr ||
          feeds != (std::ranges::find_first_of(b.inputs, a.outputs) != b.inputs.end()) ||
          !worth_merging(a, b) || has_detour(graph, first, second)) {
        continue;
      }
      Node merged = merge(graph, a, b);
      if (has_too_many_arguments(merged)) continue;
      graph.nodes[first] = std::move(merged);
      graph.nodes.erase(graph.nodes.begin() + static_cast<int64_t>(second));
      sort_nodes(graph);
      return true;
    }
  }
  return false;
}

int64_t argument_bytes(const Graph& graph, const Node& node) {
  int64_t bytes = 0;
  for (const int value : node.inputs) bytes += graph.types[value].shape.bytes();
  for (const int value : node.outputs) bytes += graph.types[value].shape.bytes();
  return bytes;
}

// Where two nodes cannot be one, the second may still compute an output of the first itself, if that moves
// fewer bytes than storing it. A cast must wait for the amax of a norm's result, but can normalise again.
void compute_in_reader(Graph& graph, Node& first, size_t output) {
  const int value = first.outputs[output];
  const auto reader =
      std::ranges::find_if(graph.nodes, [&](const Node& node) { return contains(node.inputs, value); });
  if (reader == graph.nodes.end() || reader->phase != first.phase ||
      kernel_as<RowProgram>(reader->work) == nullptr || is_read_elsewhere(graph, value, *reader)) {
    return;
  }
  const std::optional<RowSplit> split = split_off_output(program_of(first), output);
  if (!split) return;

  const size_t known_values = graph.types.size();
  Node head = first;
  head.work = KernelSpec(split->head);
  std::erase(head.outputs, value);
  std::vector<int> available = first.inputs;
  while (head.outputs.size() < split->head.outputs.size()) {
    available.push_back(static_cast<int>(graph.types.size()));
    graph.types.push_back({split->head.shape_of(split->head.outputs[head.outputs.size()])});
    head.outputs.push_back(available.back());
  }
  Node tail = first;
  tail.work = KernelSpec(split->tail);
  tail.outputs = {value};
  tail.inputs.clear();
  for (const int input : split->tail_inputs) tail.inputs.push_back(available[input]);

  if (worth_merging(tail, *reader)) {
    Node merged = merge(graph, tail, *reader);
    if (!has_too_many_arguments(head) && !has_too_many_arguments(merged) &&
        argument_bytes(graph, head) + argument_bytes(graph, merged) <
            argument_bytes(graph, first) + argument_bytes(graph, *reader)) {
      first = std::move(head);
      *reader = std::move(merged);
      return;
    }
  }
  graph.types.resize(known_values);
}

}  // namespace

void fuse(Graph& graph) {
  remove_dead_nodes(graph);
  sort_nodes(graph);
  for (bool changed = true; changed;) {
    changed = false;
    for (size_t i = 0; i < graph.nodes.size(); ++i) {
      while (i < graph.nodes.size() && merge_upwards(graph, i)) changed = true;
    }
  }
  for (Node& node : graph.nodes) {
    if (kernel_as<RowProgram>(node.work) == nullptr) continue;
    for (size_t output = node.outputs.size(); output-- > 0;) compute_in_reader(graph, node, output);
  }
}

int count_kernels(const Graph& graph) {
  return static_cast<int>(std::ranges::count_if(
      graph.nodes, [](const Node& node) { return std::holds_alternative<KernelSpec>(node.work); }));
}

}  // namespace titan
