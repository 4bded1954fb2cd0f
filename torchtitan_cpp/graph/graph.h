// One unit of a model (the embedding, a block, or the head) as values and operations on them.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "torchtitan_cpp/graph/matrix.h"
#include "torchtitan_cpp/graph/work.h"

namespace titan {

// How a value lies across the tensor-parallel ranks. The other mesh axes run whole units on different tokens,
// so they need no placement inside one.
enum class Placement : uint8_t { kReplicate, kShardRows, kShardCols, kPartialSum, kPartialMax };

constexpr bool is_partial(Placement p) { return p == Placement::kPartialSum || p == Placement::kPartialMax; }

// The placement of the transposed value.
Placement transposed(Placement placement);

struct Type {
  Matrix shape;  // of this rank's part
  Placement placement = Placement::kReplicate;
  GroupSizes groups;  // if the value is the offsets of groups

  bool operator==(const Type&) const = default;
};

std::string describe(const Type& type);

// When a node runs. The weight gradients are part of kBackward unless a schedule runs them apart.
enum class Phase : uint8_t { kForward, kBackward, kWeightGradient };
inline constexpr int kPhaseCount = 3;

// What a graph's input or output is connected to.
enum class Role : uint8_t {
  kActivation,           // from the previous unit, or to the next
  kActivationGradient,   // the reverse
  kParameter,            // named within the unit
  kTransposedParameter,  // under the parameter's name
  kParameterGradient,    // likewise; float32, unless it leaves the rank at once
  kBatch,                // a row per token of the microbatch
  kTable,                // a constant that all units share
  kScale,                // a float8 scalar that is kept between steps, named within the unit
  kAmax,                 // an observation for delayed float8 scaling, named within the unit
  kLoss,                 // summed over the tokens
  kGroupLosses,          // likewise, over those of each group
  kAuxLoss,              // a term that is trained on beside the loss, summed likewise
  kStatistic,            // of routing, summed likewise; named within the unit
  kLogits,               // float32, with a row per token
  kCache,                // what generation keeps from pass to pass, named within the unit
};

struct Port {
  Role role = Role::kActivation;
  std::string name;
  int value = -1;
};

class Graph;

// A value of a graph under construction. Valid until that graph moves.
struct Tensor {
  Graph* graph = nullptr;
  int id = -1;

  Type type() const;
  Matrix shape() const { return type().shape; }
  Placement placement() const { return type().placement; }
};

using Tensors = std::vector<Tensor>;
using Gradients = std::vector<std::optional<Tensor>>;

struct BackwardCall {
  Tensors inputs;
  Tensors outputs;
  Gradients output_gradients;  // at least one is present

  Tensor gradient(size_t output = 0) const;
};

struct Resolution {
  std::vector<Type> outputs;
  Work work;
};

// An operation: its shape rule, its kernel and its derivative. It holds no size that sharding or chunking
// changes, so a pass can apply it again to other types.
class Op {
 public:
  explicit Op(std::string name) : name_(std::move(name)) {}
  virtual ~Op() = default;

  const std::string& name() const { return name_; }

  // The placement that an input must be brought to first. By default, partial values are completed.
  virtual Placement required_placement(std::span<const Type> inputs, size_t input) const;

  virtual Resolution resolve(std::span<const Type> inputs) const = 0;

  // The gradients of the leading inputs; the rest have none. Fails by default.
  virtual Gradients backward(const BackwardCall& call) const;

  // Whether backward() takes gradients in any placement, partial sums included.
  virtual bool places_own_gradient() const { return false; }

 private:
  std::string name_;
};

struct Node {
  std::shared_ptr<const Op> op;
  std::vector<int> inputs;
  std::vector<int> outputs;
  Work work;
  std::string module;  // such as "attention.wq"; empty outside any
  Phase phase = Phase::kForward;

  template <typename Kind>
  const Kind* as() const {
    return dynamic_cast<const Kind*>(op.get());
  }
};

// Nodes are kept in an order in which they can run.
class Graph {
 public:
  std::vector<Type> types;  // by value
  std::vector<Node> nodes;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  int tensor_degree = 1;

  // Given to the nodes that are added next.
  std::string module;
  Phase phase = Phase::kForward;

  // Asking twice for one input gives the same value.
  Tensor input(Role role, const std::string& name, const Type& type);
  void output(Role role, const std::string& name, Tensor value);

  // Adds a node, after any collectives that its inputs need.
  Tensors apply(std::shared_ptr<const Op> op, Tensors arguments);

  Tensor tensor(int value) { return {this, value}; }
  const Node* producer(int value) const;    // null for an input
  const Port* input_port(int value) const;  // null for any other value
};

template <typename Kind, typename... Args>
Tensors apply_op(const Tensors& arguments, Args&&... args) {
  return arguments.front().graph->apply(std::make_shared<const Kind>(std::forward<Args>(args)...), arguments);
}

// A listing with a line per port and node; equal for equal graphs only.
std::string describe(const Graph& graph);

}  // namespace titan
