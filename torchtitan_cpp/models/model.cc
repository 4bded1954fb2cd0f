#include "torchtitan_cpp/models/model.h"

#include <algorithm>
#include <cstring>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/graph/ops/loss.h"
#include "torchtitan_cpp/models/family.h"

namespace titan {
namespace {

Tensor hidden_input(const Model& model, Unit& unit) {
  return unit.graph.input(Role::kActivation, "x",
                          {{model.microbatch.tokens(), model.args.dim, model.microbatch.dtype}});
}

void end_head(Model& model, Graph& graph, Tensor logits) {
  if (model.head == HeadOutput::kLogits) {
    graph.output(Role::kLogits, "logits", logits);
    return;
  }
  const Tensor labels = model.read(graph, kLabels);
  const CrossEntropy loss(logits, labels,
                          model.read(graph, kTokenIds, counting_table(model.args.vocab_size)));
  graph.output(Role::kLoss, "loss", loss.sum());
  if (model.microbatch.groups == 1) return;
  const Tensor groups = model.read(graph, kGroups);
  graph.output(
      Role::kGroupLosses, "group_losses",
      loss.sums_by_group(groups, model.read(graph, "group_ids", counting_table(model.microbatch.groups))));
}

}  // namespace

std::vector<std::byte> Table::bytes(int64_t first_row) const {
  std::vector<std::byte> bytes(shape.bytes());
  for (int64_t i = 0; i < shape.elements(); ++i) {
    const double value = element(first_row + i / shape.cols, i % shape.cols);
    if (shape.dtype == DType::kInt32) {
      const auto index = static_cast<int32_t>(value);  // may be too large for a float
      std::memcpy(&bytes[i * sizeof(index)], &index, sizeof(index));
    } else {
      store_element(shape.dtype, bytes.data(), i, static_cast<float>(value));
    }
  }
  return bytes;
}

Table constant_table(double value) {
  return {{}, [value](int64_t, int64_t) { return value; }};
}

Table counting_table(int64_t count) {
  return {{1, count}, [](int64_t, int64_t col) { return static_cast<double>(col); }};
}

int64_t Model::parameter_count() const {
  int64_t count = 0;
  for (const Parameter& parameter : parameters)
    count += parameter.kind == ParameterKind::kAdapter ? 0 : parameter.rows * parameter.cols;
  return count;
}

int64_t Model::trainable_count() const {
  int64_t count = 0;
  for (const Parameter& parameter : parameters)
    count += parameter.frozen ? 0 : parameter.rows * parameter.cols;
  return count;
}

const Parameter& Model::parameter(const std::string& prefix, const std::string& port) const {
  const auto found = std::ranges::find(parameters, prefix + port, &Parameter::name);
  check(found != parameters.end(), "the model has no {}{}", prefix, port);
  return *found;
}

Tensor Model::read(Graph& graph, const BatchInput& input) {
  inputs.emplace(input.name, input);
  return graph.input(Role::kBatch, input.name, {{microbatch.tokens(), 1, DType::kInt32}});
}

Tensor Model::read(Graph& graph, const std::string& name, const Table& table) {
  tables.emplace(name, table);
  return graph.input(Role::kTable, name, {table.shape});
}

Model build_model(const ModelArgs& args, const Microbatch& microbatch, HeadOutput head) {
  const Family& family = find_family(args.family);
  Model model{.args = args, .microbatch = microbatch, .head = head};
  model.units.reserve(args.n_layers + 2);

  Unit& first = model.units.emplace_back(Unit{UnitKind::kEmbedding, "tok_embeddings"});
  Layers embedding(model, first, family.hf.prefix);
  first.graph.output(Role::kActivation, "y", family.embed(embedding));

  for (int layer = 0; layer < args.n_layers; ++layer) {
    Unit& unit = model.units.emplace_back(
        Unit{UnitKind::kBlock, fmt::format("layers.{}", layer), fmt::format("layers.{}.", layer), layer + 1});
    Layers block(model, unit, fmt::format("{}{}.{}.", family.hf.prefix, family.hf.blocks, layer));
    unit.graph.output(Role::kActivation, "y", family.block(block, hidden_input(model, unit)));
  }

  Unit& last =
      model.units.emplace_back(Unit{UnitKind::kHead, "output", "", static_cast<int>(args.n_layers) + 1});
  Layers output(model, last, family.hf.prefix);
  end_head(model, last.graph, family.head(output, hidden_input(model, last)));
  return model;
}

}  // namespace titan
