#include "torchtitan_cpp/compile/fuse.h"

#include <algorithm>
#include <map>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/compile/narrow_rows.h"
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

// `except` may be a copy of one of the graph's nodes.
bool is_read_elsewhere(const Graph& graph, int value, const Node& except) {
  return std::ranges::count(graph.outputs, value, &Port::value) > 0 ||
         std::ranges::any_of(graph.nodes, [&](const Node& node) {
           return node.outputs != except.outputs && contains(node.inputs, value);
         });
}

// A value as a program sees it, which need not be in the value's own shape.
struct Reading {
  int value = -1;
  Matrix shape;
  int64_t stretch = 1;

  bool operator==(const Reading&) const = default;
};

Reading reading_of(const Node& node, int input) {
  const RowProgram& program = program_of(node);
  const auto load = std::ranges::find(program.instructions, input, &Instruction::input);
  return {node.inputs[input], program.inputs[input], load == program.instructions.end() ? 1 : load->stretch};
}

// Replays a node's program in `builder`, whose inputs are `readings`. `known` has the expression for each
// value that the builder has computed.
void inline_node(const Graph& graph, const Node& node, const Node& last, const std::vector<Reading>& readings,
                 RowBuilder& builder, std::map<int, Expr>& known, std::vector<int>& stored) {
  const RowProgram& program = program_of(node);
  const std::vector<Expr> results = replay_rows(program, builder, [&](int index) -> std::optional<Expr> {
    const Instruction& instruction = program.instructions[index];
    if (instruction.opcode != Opcode::kLoad) return std::nullopt;
    const Reading reading = reading_of(node, instruction.input);
    if (known.contains(reading.value)) return known.at(reading.value);
    return builder.input(static_cast<int>(std::ranges::find(readings, reading) - readings.begin()),
                         reading.stretch);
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
  std::vector<Reading> readings;
  std::vector<Matrix> shapes;
  for (const Node* node : {&first, &second}) {
    for (int input = 0; input < std::ssize(node->inputs); ++input) {
      const Reading reading = reading_of(*node, input);
      if (std::ranges::count(readings, reading) > 0 || contains(first.outputs, reading.value)) continue;
      readings.push_back(reading);
      merged.inputs.push_back(reading.value);
      shapes.push_back(reading.shape);
    }
  }
  RowBuilder builder(shapes);
  for (size_t i = 0; i < readings.size(); ++i)
    builder.input(static_cast<int>(i), readings[i].stretch);  // loads come first
  std::map<int, Expr> known;
  inline_node(graph, first, second, readings, builder, known, merged.outputs);
  inline_node(graph, second, second, readings, builder, known, merged.outputs);
  merged.work = KernelSpec(builder.finish());
  return merged;
}

bool has_too_many_arguments(const Node& node) {
  return node.inputs.size() + node.outputs.size() > kMaxArguments;
}

// `node` on the grid of `other`, if that has the same elements in shorter rows.
std::optional<Node> narrowed_to(const Node& node, const Node& other) {
  const RowProgram& wide = program_of(node);
  const RowProgram& narrow = program_of(other);
  if (wide.cols <= narrow.cols || wide.rows * wide.cols != narrow.rows * narrow.cols) return std::nullopt;
  std::optional<RowProgram> program = narrow_rows(wide, narrow.cols);
  if (!program) return std::nullopt;
  Node narrowed = node;
  narrowed.work = KernelSpec(std::move(*program));
  return narrowed;
}

std::optional<Node> try_merging(const Graph& graph, size_t first, size_t second) {
  const std::optional<Node> narrow_a = narrowed_to(graph.nodes[first], graph.nodes[second]);
  const std::optional<Node> narrow_b = narrowed_to(graph.nodes[second], graph.nodes[first]);
  const Node& a = narrow_a ? *narrow_a : graph.nodes[first];
  const Node& b = narrow_b ? *narrow_b : graph.nodes[second];
  if (!worth_merging(a, b) || has_detour(graph, first, second)) return std::nullopt;
  Node merged = merge(graph, a, b);
  return has_too_many_arguments(merged) ? std::nullopt : std::optional(std::move(merged));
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
          feeds != (std::ranges::find_first_of(b.inputs, a.outputs) != b.inputs.end())) {
        continue;
      }
      std::optional<Node> merged = try_merging(graph, first, second);
      if (!merged) continue;
      graph.nodes[first] = std::move(*merged);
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
