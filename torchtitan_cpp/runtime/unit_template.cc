#include "torchtitan_cpp/runtime/unit_template.h"

#include <algorithm>

#include "torchtitan_cpp/base/error.h"

namespace titan {
namespace {

bool is_view(const Node& node) {
  return std::holds_alternative<SliceView>(node.work) || std::holds_alternative<ConcatView>(node.work);
}

bool may_accumulate(Role role) {
  return role == Role::kParameterGradient || role == Role::kLoss || role == Role::kGroupLosses ||
         role == Role::kAuxLoss || role == Role::kStatistic;
}

// The value whose memory another lies in.
struct Owner {
  int value = -1;
  int64_t offset = 0;
};

std::vector<Owner> find_owners(const Graph& graph) {
  std::vector<Owner> parents(graph.types.size());
  const auto nest = [&](int value, Owner parent) {
    check(parents[value].value < 0, "v{} is part of two other values", value);
    parents[value] = parent;
  };
  for (const Node& node : graph.nodes) {
    if (const auto* slice = std::get_if<SliceView>(&node.work))
      nest(node.outputs[0], {node.inputs[0], slice->offset_bytes});
    if (!std::holds_alternative<ConcatView>(node.work)) continue;
    for (int64_t i = 0; i < std::ssize(node.inputs); ++i) {
      nest(node.inputs[i], {node.outputs[0], i * graph.types[node.inputs[i]].shape.bytes()});
    }
  }
  std::vector<Owner> owners;
  for (int value = 0; value < std::ssize(parents); ++value) {
    Owner& owner = owners.emplace_back(Owner{value});
    while (parents[owner.value].value >= 0)
      owner = {parents[owner.value].value, owner.offset + parents[owner.value].offset};
  }
  return owners;
}

// By owning value, the nodes between which its memory is in use.
std::vector<PlannedBuffer> find_lifetimes(const Graph& graph, const std::vector<Owner>& owners) {
  std::vector<PlannedBuffer> lifetimes(graph.types.size());
  for (size_t value = 0; value < lifetimes.size(); ++value)
    lifetimes[value].bytes = graph.types[value].shape.bytes();
  const auto overlap = [&](int a, int b) {
    return owners[a].value == owners[b].value && owners[a].offset < owners[b].offset + lifetimes[b].bytes &&
           owners[b].offset < owners[a].offset + lifetimes[a].bytes;
  };
  // A collective's input is left alone until its result is first read, or computing would stop to wait for
  // it.
  std::vector<const Node*> in_flight;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    if (is_view(node)) continue;
    for (const int value : node.inputs) lifetimes[owners[value].value].use_at(index);
    for (const int value : node.outputs) lifetimes[owners[value].value].use_at(index);
    std::erase_if(in_flight, [&](const Node* sent) {
      if (sent->phase != node.phase) return true;
      lifetimes[owners[sent->inputs[0]].value].use_at(index);
      return std::ranges::any_of(node.inputs, [&](int value) { return overlap(value, sent->outputs[0]); });
    });
    if (std::holds_alternative<Collective>(node.work)) in_flight.push_back(&node);
  }
  return lifetimes;
}

}  // namespace

UnitTemplate::UnitTemplate(const Graph& graph, Catalog& catalog, bool jit) {
  const std::vector<Place> places = place_values(graph);
  for (const Node& node : graph.nodes) {
    if (is_view(node)) continue;
    Step step{catalog.add(node.work, node.op->name(), jit)};
    for (const int value : node.inputs) {
      const int port = places[value].port;
      check(port < 0 || !may_accumulate(ports_[port].role), "{} reads an output that may be a running sum",
            node.op->name());
      step.arguments.push_back(places[value]);
    }
    for (const int value : node.outputs) step.arguments.push_back(places[value]);
    steps_.at(static_cast<size_t>(node.phase)).push_back(std::move(step));
  }
}

std::vector<UnitTemplate::Place> UnitTemplate::place_values(const Graph& graph) {
  const std::vector<Owner> owners = find_owners(graph);
  std::vector<Place> places(graph.types.size());
  for (const auto* ports : {&graph.inputs, &graph.outputs}) {
    for (const Port& port : *ports) {
      check(places[port.value].port < 0 && owners[port.value].value == port.value, "{} shares its memory",
            port.name);
      places[port.value].port = static_cast<int>(ports_.size());
      ports_.push_back({port.role, port.name, graph.types[port.value].shape, ports == &graph.outputs});
    }
  }
  const std::vector<PlannedBuffer> lifetimes = find_lifetimes(graph, owners);
  const auto phase_of = [&](int node) { return static_cast<int>(graph.nodes[node].phase); };
  for (int area = 0; area < std::ssize(area_bytes_); ++area) {
    std::vector<PlannedBuffer> members(lifetimes.size());
    for (size_t value = 0; value < lifetimes.size(); ++value) {
      const PlannedBuffer& life = lifetimes[value];
      if (places[value].port >= 0 || life.first_use < 0) continue;
      if (phase_of(life.first_use) * kPhaseCount + phase_of(life.last_use) == area) members[value] = life;
    }
    area_bytes_.at(area) = plan_memory(members);
    for (size_t value = 0; value < members.size(); ++value) {
      if (members[value].first_use >= 0) places[value] = {.area = area, .offset = members[value].offset};
    }
  }
  std::vector<Place> result;
  for (size_t value = 0; value < owners.size(); ++value) {
    Place& place = result.emplace_back(places[owners[value].value]);
    place.offset += owners[value].offset;
    place.bytes = graph.types[value].shape.bytes();
  }
  return result;
}

bool UnitTemplate::touches(Phase phase, Role role) const {
  return std::ranges::any_of(steps_.at(static_cast<size_t>(phase)), [&](const Step& step) {
    return std::ranges::any_of(step.arguments, [&](const Place& place) {
      return place.port >= 0 && ports_[place.port].role == role;
    });
  });
}

void UnitTemplate::emit(Phase phase, UnitMemory& memory, const Binder& bind, ProgramBuilder& builder) const {
  std::vector<std::optional<Binding>> bindings(ports_.size());
  const auto binding_of = [&](const Place& place) -> Binding {
    if (place.port < 0) {
      std::optional<Region>& area = memory.at(place.area);
      if (!area) {
        area = builder.temporary(area_bytes_.at(place.area));
        const bool is_saved = place.area / kPhaseCount != place.area % kPhaseCount;
        builder.set_name(*area, builder.label() + (is_saved ? ", saved activations" : ", scratch"));
      }
      return {*area};
    }
    std::optional<Binding>& binding = bindings[place.port];
    const TemplatePort& port = ports_[place.port];
    if (!binding) binding = bind(port);
    check(binding->region.bytes == port.shape.bytes(), "{} is bound to {} bytes, not {}", port.name,
          binding->region.bytes, port.shape.bytes());
    return *binding;
  };
  for (const Step& step : steps_.at(static_cast<size_t>(phase))) {
    int entry = step.entry;
    std::vector<Region> arguments;
    for (const Place& place : step.arguments) {
      const Binding binding = binding_of(place);
      if (binding.accumulate) {
        entry =
            builder.catalog().accumulating(entry, arguments.size() - builder.catalog().at(entry).input_count);
      }
      arguments.push_back(binding.region.part(place.offset, place.bytes));
    }
    builder.add(entry, arguments);
  }
}

}  // namespace titan
