// Lets a model attend to the tokens of earlier passes.
//
// Shapes are fixed, and the attention kernel takes its queries for the last positions. So each pass gathers
// from the cache the run of keys that ends with its own tokens, and masks the rows before position 0.
#pragma once

#include <cstdint>

#include "torchtitan_cpp/models/model.h"

namespace titan {

// For a model of one sequence, whose passes start at multiples of their length. Each block gains two kCache
// outputs of `capacity` float32 rows. Bind them to memory that starts as zeros and lasts from pass to pass.
void add_key_value_cache(Model& model, int64_t capacity);

}  // namespace titan
