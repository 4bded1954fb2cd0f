// A parameter says what it is, how ranks split it and where Hugging Face keeps it. Its name is only a key.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "torchtitan_cpp/graph/graph.h"
#include "torchtitan_cpp/models/initializer.h"

namespace titan {

enum class ParameterKind : uint8_t {
  kMatrix,
  kEmbedding,
  kAdapter,
  kRouter,
  kExperts,
  kBias,
  kNormWeight,
  kNormBias
};

// How a stored tensor holds a parameter. Several may share one, taking turns with runs of rows.
struct Packing {
  int part = 0;
  int parts = 1;
  int64_t run = 1;
  bool transposed = false;  // stored with a column per output feature
};

struct HfTensor {
  std::string name;       // of experts, with a * for each one's number
  std::string tied_name;  // under which a tied table may be stored instead, or as well
  Packing packing;
  // RoPE turns rows 2i and 2i + 1 of a head, which are stored as its rows i and i + rotary_pairs.
  int64_t head_dim = 1;
  int64_t rotary_pairs = 0;

  // Where one of the parameter's rows lies, before any transposition.
  int64_t stored_row(int64_t row) const;
};

struct Parameter {
  std::string name;    // torchtitan's: "layers.0.attention.wq.weight"
  std::string module;  // "layers.0.attention.wq"
  ParameterKind kind = ParameterKind::kMatrix;
  int64_t rows = 0;
  int64_t cols = 1;
  Initializer initializer;
  Placement placement = Placement::kReplicate;  // of those rows and columns, under tensor parallelism
  std::optional<int> layer;                     // if it is a block's
  bool tied = false;                            // read by both the embedding and the head
  HfTensor hf;
  bool frozen = false;  // it has no gradient and no optimizer state, and checkpoints leave it out

  int64_t stacked = 1;  // how many experts' matrices it holds, one below the other

  bool is_experts() const { return kind == ParameterKind::kExperts; }
  int64_t rows_each() const { return rows / stacked; }
  // One of those matrices, as a Hugging Face folder holds it. Any other parameter gives itself.
  Parameter unstacked(int64_t index) const;

  // Of `rows` elements. Graphs see it as one row.
  bool is_vector() const { return kind >= ParameterKind::kBias; }

  // Of the whole tensor that holds it, or one of its experts, in a Hugging Face folder.
  std::vector<int64_t> hf_shape() const;
};

}  // namespace titan
