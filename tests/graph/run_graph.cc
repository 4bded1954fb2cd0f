#include "tests/graph/run_graph.h"

#include "torchtitan_cpp/backends/cpu/cpu_device.h"
#include "torchtitan_cpp/runtime/executor.h"
#include "torchtitan_cpp/runtime/unit_template.h"
#include "torchtitan_cpp/runtime/verifier.h"

namespace titan::testing {
namespace {

std::string key_of(Role role, const std::string& name) {
  return role == Role::kActivationGradient || role == Role::kParameterGradient ? "d_" + name : name;
}

std::string state_name(Role role, const std::string& name, bool is_output) {
  return (is_output ? "out." : "in.") + key_of(role, name);
}

}  // namespace

PortValues run_graph(const Graph& graph, const PortValues& inputs, bool jit) {
  StateLayout state;
  for (const Port& port : graph.inputs)
    state.add(state_name(port.role, port.name, false), graph.types[port.value].shape);
  for (const Port& port : graph.outputs)
    state.add(state_name(port.role, port.name, true), graph.types[port.value].shape);
  Catalog catalog({});
  ProgramBuilder builder("test", catalog, jit);
  const UnitTemplate tasks(graph, catalog, jit);
  UnitMemory memory;
  const Binder bind = [&](const TemplatePort& port) {
    return Binding{state.at(state_name(port.role, port.name, port.is_output)).region};
  };
  for (const Phase phase : {Phase::kForward, Phase::kBackward, Phase::kWeightGradient})
    tasks.emit(phase, memory, bind, builder);
  const Program program = std::move(builder).finish();
  verify_memory(program, catalog, state);

  const std::unique_ptr<Device> device = cpu::create_device({});
  Executor executor(*device, catalog, {});
  executor.allocate({state.bytes(), program.scratch_bytes});
  for (const Port& port : graph.inputs) {
    const Array& array = state.at(state_name(port.role, port.name, false));
    const std::vector<float>& values = inputs.at(key_of(port.role, port.name));
    std::vector<std::byte> bytes(array.region.bytes);
    for (int64_t i = 0; i < array.shape.elements(); ++i)
      store_element(array.shape.dtype, bytes.data(), i, values.at(i));
    executor.write(array.region, bytes);
  }
  executor.run(program);
  PortValues outputs;
  for (const Port& port : graph.outputs) {
    const Array& array = state.at(state_name(port.role, port.name, true));
    std::vector<std::byte> bytes(array.region.bytes);
    executor.read(array.region, bytes);
    std::vector<float>& values = outputs[key_of(port.role, port.name)];
    for (int64_t i = 0; i < array.shape.elements(); ++i)
      values.push_back(load_element(array.shape.dtype, bytes.data(), i));
  }
  return outputs;
}

PortValues with_random_inputs(const Graph& graph, std::mt19937& random, PortValues values) {
  std::normal_distribution<float> normal;
  for (const Port& port : graph.inputs) {
    std::vector<float>& elements = values[key_of(port.role, port.name)];
    const Matrix shape = graph.types[port.value].shape;
    while (std::ssize(elements) < shape.elements()) elements.push_back(round_to(shape.dtype, normal(random)));
  }
  return values;
}

}  // namespace titan::testing
