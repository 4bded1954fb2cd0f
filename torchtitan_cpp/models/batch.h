// What a model reads about the tokens of a microbatch.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "torchtitan_cpp/base/document_marks.h"
#include "torchtitan_cpp/graph/graph.h"

namespace titan {

// What passes through the model at once.
struct Microbatch {
  int64_t sequences = 1;
  int64_t seq_len = 1;
  DType dtype = DType::kFloat32;
  int64_t max_documents = 0;  // per sequence; 0 lets attention cross documents

  int64_t tokens() const { return sequences * seq_len; }
};

// A token that only fills a place. It has no embedding, no position and no loss.
inline constexpr int32_t kPadding = -1;

// Each member has an element per token, sequence by sequence.
struct Batch {
  std::vector<int32_t> tokens;
  std::vector<int32_t> labels;
  std::vector<int32_t> first_keys;  // see AttentionSpec
  std::vector<int32_t> positions;   // from the first key
};

// `samples` holds the microbatch's sequences, of seq_len + 1 tokens each. More documents than the microbatch
// allows are an error.
Batch batch_of(std::span<const int32_t> samples, const Microbatch& microbatch, DocumentMarks marks);

// A kBatch port.
struct BatchInput {
  const char* name;
  std::vector<int32_t> Batch::* values;
  Placement placement;  // under tensor parallelism
};

inline constexpr BatchInput kTokens{"tokens", &Batch::tokens, Placement::kReplicate};
inline constexpr BatchInput kLabels{"labels", &Batch::labels, Placement::kShardRows};
inline constexpr BatchInput kFirstKeys{"first_keys", &Batch::first_keys, Placement::kReplicate};
inline constexpr BatchInput kPositions{"positions", &Batch::positions, Placement::kShardRows};

}  // namespace titan
