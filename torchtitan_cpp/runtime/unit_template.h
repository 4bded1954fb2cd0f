// A finished graph as tasks with a memory plan, ready to be stamped out for any layer and microbatch.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "torchtitan_cpp/graph/graph.h"
#include "torchtitan_cpp/runtime/program_builder.h"

namespace titan {

struct Binding {
  Region region;
  bool accumulate = false;  // for an output
};

struct TemplatePort {
  Role role = Role::kActivation;
  std::string name;
  Matrix shape;
  bool is_output = false;
};

// Asked once per phase for each port that the phase touches.
using Binder = std::function<Binding(const TemplatePort&)>;

// One layer's memory for one microbatch: a buffer for each phase that makes values and each that last reads
// them. Where the two are the same it is scratch; otherwise it holds saved activations.
using UnitMemory = std::array<std::optional<Region>, size_t{kPhaseCount} * kPhaseCount>;

// The parts of a unit's memory that its forward pass leaves for later ones.
inline std::span<std::optional<Region>> saved_by_forward(UnitMemory& memory) {
  return std::span(memory).subspan(1, kPhaseCount - 1);
}

class UnitTemplate {
 public:
  UnitTemplate(const Graph& graph, Catalog& catalog, bool jit);

  bool has_tasks(Phase phase) const { return !steps_.at(static_cast<size_t>(phase)).empty(); }

  // Whether the phase reads or writes a port with this role.
  bool touches(Phase phase, Role role) const;

  // Appends a phase's tasks. The phases of one pass over one microbatch share `memory`.
  void emit(Phase phase, UnitMemory& memory, const Binder& bind, ProgramBuilder& builder) const;

 private:
  struct Place {
    int port = -1;
    int area = -1;  // of UnitMemory, unless it is in a port
    int64_t offset = 0;
    int64_t bytes = 0;
  };
  struct Step {
    int entry = -1;
    std::vector<Place> arguments;
  };

  std::vector<Place> place_values(const Graph& graph);

  std::vector<TemplatePort> ports_;
  std::array<int64_t, std::tuple_size_v<UnitMemory>> area_bytes_{};
  std::array<std::vector<Step>, kPhaseCount> steps_;
};

}  // namespace titan
