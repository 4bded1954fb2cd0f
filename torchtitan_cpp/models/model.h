// A model as a chain of units, at its global sizes. It knows nothing of ranks.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "torchtitan_cpp/graph/graph.h"
#include "torchtitan_cpp/models/initializer.h"
#include "torchtitan_cpp/models/llama_args.h"

namespace titan {

// The names of the units' kBatch and kTable inputs.
inline constexpr const char* kTokens = "tokens";
inline constexpr const char* kLabels = "labels";
inline constexpr const char* kFirstKeys = "first_keys";  // see AttentionSpec
inline constexpr const char* kRopeCos = "rope_cos";
inline constexpr const char* kRopeSin = "rope_sin";
inline constexpr const char* kTokenIds = "token_ids";  // see cross_entropy

struct Parameter {
  std::string name;  // torchtitan's
  int64_t rows = 0;
  int64_t cols = 1;
  bool is_vector = false;  // of `rows` elements; graphs see it as one row
  Initializer initializer;
  bool tied = false;  // read by both the embedding and the head
};

// "attention.wq", for "attention.wq.weight"
inline std::string module_of(const std::string& parameter) {
  return parameter.substr(0, parameter.rfind('.'));
}

// A constant, computed only when it is uploaded.
struct Table {
  Matrix shape;
  std::function<double(int64_t row, int64_t col)> element;
};

Table constant_table(double value);

enum class UnitKind : uint8_t { kEmbedding, kBlock, kHead };

struct Unit {
  UnitKind kind = UnitKind::kBlock;
  std::string name;    // "tok_embeddings", "layers.3", "output"
  std::string prefix;  // of its graph's parameters and modules: "layers.3."
  int position = 0;    // in the chain; the embedding is first
  Graph graph;

  int layer() const { return position - 1; }
};

// What passes through the model at once.
struct Microbatch {
  int64_t sequences = 1;
  int64_t seq_len = 1;
  DType dtype = DType::kFloat32;
  int64_t max_documents = 0;  // per sequence; 0 lets attention cross documents

  int64_t tokens() const { return sequences * seq_len; }
};

struct Model {
  LlamaArgs args;
  Microbatch microbatch;
  std::vector<Unit> units;
  std::vector<Parameter> parameters;
  std::map<std::string, Table> tables;

  int64_t parameter_count() const;
};

}  // namespace titan
