// What a model reads about the tokens of a microbatch.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "torchtitan_cpp/base/sample.h"
#include "torchtitan_cpp/graph/graph.h"

namespace titan {

// What passes through the model at once.
struct Microbatch {
  int64_t sequences = 1;
  int64_t seq_len = 1;
  DType dtype = DType::kFloat32;
  int64_t max_documents = 0;  // per sequence; 0 lets attention cross documents
  int64_t groups = 1;         // above 1, the loss is also summed over each group of tokens

  int64_t tokens() const { return sequences * seq_len; }
};

// Each member has an element per token, sequence by sequence.
struct Batch {
  std::vector<int32_t> tokens;
  std::vector<int32_t> labels;      // negative where one does not count
  std::vector<int32_t> first_keys;  // see AttentionSpec
  std::vector<int32_t> positions;   // from the first key
  std::vector<int32_t> groups;      // of the labels
  std::vector<int32_t> sequences;   // their numbers in the microbatch; negative for padding
};

// Samples that lie back to back.
struct Samples {
  std::span<const int32_t> tokens;
  std::span<const int32_t> groups;  // of each token; empty if there is one group

  Samples part(int64_t first_token, int64_t count) const {
    return {tokens.subspan(first_token, count), groups.empty() ? groups : groups.subspan(first_token, count)};
  }
};

// `samples` holds the microbatch's sequences. More documents than it allows are an error.
Batch batch_of(Samples samples, const Microbatch& microbatch);

// A kBatch port.
struct BatchInput {
  const char* name;
  std::vector<int32_t> Batch::* values;
  Placement placement;  // under tensor parallelism
};

inline constexpr BatchInput kTokens{"tokens", &Batch::tokens, Placement::kReplicate};
inline constexpr BatchInput kLabels{"labels", &Batch::labels, Placement::kShardRows};
inline constexpr BatchInput kGroups{"groups", &Batch::groups, Placement::kShardRows};
inline constexpr BatchInput kFirstKeys{"first_keys", &Batch::first_keys, Placement::kReplicate};
inline constexpr BatchInput kSequences{"sequences", &Batch::sequences, Placement::kShardRows};
inline constexpr BatchInput kPositions{"positions", &Batch::positions, Placement::kShardRows};

}  // namespace titan
