// Lets a block attend to the tokens of earlier passes.
//
// Shapes are fixed, and the attention kernel takes its queries for the last positions. So each pass gathers
// from the cache a window that ends with its own tokens, and masks the rows before position 0.
#pragma once

#include <cstdint>

#include "torchtitan_cpp/graph/graph.h"

namespace titan {

// The kBatch inputs that the rewrite adds, besides kFirstKeys.
inline constexpr const char* kCacheRows = "cache_rows";    // each token's position; -1 for one that only pads
inline constexpr const char* kWindowRows = "window_rows";  // the position of each of `capacity` keys

// For a graph of one sequence. It gains two kActivation outputs, "keys" and "values", which hold `capacity`
// float32 rows. Bind them to memory that starts as zeros and lasts from pass to pass.
Graph with_key_value_cache(const Graph& graph, int64_t capacity);

}  // namespace titan
