// A model as a chain of units, at its global sizes. It knows nothing of ranks.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "torchtitan_cpp/graph/graph.h"
#include "torchtitan_cpp/models/batch.h"
#include "torchtitan_cpp/models/model_args.h"
#include "torchtitan_cpp/models/parameter.h"

namespace titan {

inline constexpr const char* kTokenIds = "token_ids";  // a table: see CrossEntropy

// The kStatistic of a block with experts: how many tokens each got.
inline constexpr const char* kExpertLoad = "expert_load";

// A constant, computed only when it is uploaded.
struct Table {
  Matrix shape;
  std::function<double(int64_t row, int64_t col)> element;
  bool by_position = false;  // its rows are the positions in a sequence, and go on past the last

  // As the device holds it, with its rows from `first_row` on.
  std::vector<std::byte> bytes(int64_t first_row = 0) const;
};

Table constant_table(double value);
Table counting_table(int64_t count);  // the row 0, 1, 2 and so on

enum class UnitKind : uint8_t { kEmbedding, kBlock, kHead };

struct Unit {
  UnitKind kind = UnitKind::kBlock;
  std::string name;    // "tok_embeddings", "layers.3", "output"
  std::string prefix;  // of its graph's parameters and modules: "layers.3."
  int position = 0;    // in the chain; the embedding is first
  Graph graph;
  std::map<std::string, Placement>
      module_outputs;  // where each module's result lies under tensor parallelism

  int layer() const { return position - 1; }
};

enum class HeadOutput : uint8_t {
  kLoss,
  kForwardLoss,  // with no backward pass
  kLogits,       // forward only
};

struct Model {
  ModelArgs args;
  Microbatch microbatch;
  HeadOutput head = HeadOutput::kLoss;
  std::vector<Unit> units;
  std::vector<Parameter> parameters;
  std::map<std::string, Table> tables;
  std::map<std::string, BatchInput> inputs;

  bool trains() const { return head == HeadOutput::kLoss; }
  int64_t parameter_count() const;  // without adapters
  int64_t trainable_count() const;

  // The one behind a unit's kParameter port.
  const Parameter& parameter(const std::string& prefix, const std::string& port) const;

  // The input of a unit's graph, which the model then has.
  Tensor read(Graph& graph, const BatchInput& input);
  Tensor read(Graph& graph, const std::string& name, const Table& table);
};

Model build_model(const ModelArgs& args, const Microbatch& microbatch, HeadOutput head = HeadOutput::kLoss);

}  // namespace titan
