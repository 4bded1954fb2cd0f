// What a model costs, read from the graphs of its distinct units.
#pragma once

#include <cstdint>
#include <vector>

#include "torchtitan_cpp/models/model.h"

namespace titan {

// The model with `count` blocks, all like its block `layer`.
ModelArgs with_blocks_like(ModelArgs args, int64_t layer, int64_t count);

// Blocks that have the same graph.
struct BlockGroup {
  int64_t first_layer = 0;
  int64_t count = 0;
};

std::vector<BlockGroup> block_groups(const ModelArgs& args);

struct UnitTotals {
  double embedding = 0;
  double blocks = 0;  // all of them
  double head = 0;
};

// A tied table counts with the embedding.
UnitTotals count_parameters(const ModelArgs& args);

// Of a training step, as torchtitan counts them for MFU: attention without its causal mask, though within its
// window; only the experts that a token takes; and no recomputation.
double flops_per_token(const ModelArgs& args, int64_t seq_len);

// The same with the model's adapters, and without the gradients of its frozen weights.
double flops_per_token(const Model& model);

}  // namespace titan
