// One rank's part of a model, with finished graphs.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "parallelisms/expert_parallel.h"
#include "parallelisms/token_layout.h"
#include "torchtitan_cpp/models/model.h"

namespace titan {

// A block of a parameter's rows and columns. Tensor or expert parallelism cuts the parameter first, and FSDP
// cuts the rows of that part. Every rank's shard has one size; what lies outside the parameter is zeros.
struct ParameterShard {
  Parameter parameter;
  int64_t index = 0;  // in Model::parameters

  int64_t rows = 0;  // with padding
  int64_t cols = 0;
  int64_t first_row = 0;
  int64_t first_col = 0;
  int64_t real_rows = 0;  // may be 0
  int64_t real_cols = 0;

  Type gathered;                  // as the graphs read it
  bool partial_gradient = false;  // its gradient is a partial sum over the tensor-parallel ranks
  bool is_copy = false;           // an earlier tensor-parallel or pipeline rank holds the same block

  Channel gather = Channel::kGather;  // among the ranks that hold the other shards
  Channel reduce = Channel::kReduce;

  Matrix shape(DType dtype) const {
    return parameter.is_vector() ? Matrix{1, rows, dtype} : Matrix{rows, cols, dtype};
  }
};

// The ways in which a step may differ from the usual one.
struct StepKind {
  bool is_first = false;  // delayed float8 scaling has no history yet
  bool is_roomy = false;  // the experts have room for any routing, and their blocks are recomputed in full

  auto operator<=>(const StepKind&) const = default;
};

// Shared by units that are alike.
struct UnitGraphs {
  Graph steady;
  std::map<StepKind, Graph> variants;  // where they may differ
  bool jit = false;                    // its row programs are to be compiled

  const Graph& of(StepKind kind) const { return variants.contains(kind) ? variants.at(kind) : steady; }
};

// The head runs over the tokens a chunk at a time, forward and backward together. Other units have one chunk.
struct UnitChunk {
  int64_t first_row = 0;
  std::shared_ptr<const UnitGraphs> graphs;
};

struct ParallelUnit {
  UnitKind kind = UnitKind::kBlock;
  std::string name;
  std::string prefix;
  int position = 0;                   // in the whole model's chain
  std::map<std::string, int> shards;  // by parameter name within the unit, indices into ParallelModel::shards
  std::vector<UnitChunk> chunks;
};

// Of the distinct graphs, so identical blocks count once.
struct PassReport {
  int compiled_units = 0;
  int compiled_graphs = 0;
  int kernels_before = 0;
  int kernels_after = 0;
  int async_sites = 0;
  int async_pieces = 1;
  double seconds = 0;
};

struct ParallelModel {
  std::vector<ParallelUnit> units;
  std::vector<ParameterShard> shards;
  std::map<std::string, Table> tables;
  TokenLayout token_layout;
  Matrix hidden;          // what passes between units
  int first_trained = 0;  // the position of the first unit that trains; no gradient passes beyond it
  bool weights_in_float8 = false;
  ExpertParallel experts;
  PassReport report;
};

}  // namespace titan
