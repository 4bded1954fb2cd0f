// A run's starting weights. Each rank makes or reads only its own shards.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "torchtitan_cpp/train/engine.h"

namespace titan {

struct WeightBlock {
  int64_t first_row = 0;
  int64_t rows = 0;
  int64_t first_col = 0;
  int64_t cols = 0;
  int64_t stride = 0;  // between rows of the destination
};

// Writes a block of a parameter. Called from several threads at once.
using WeightSource = std::function<void(const Parameter&, const WeightBlock&, float* out)>;

WeightSource random_weights(int64_t seed);

// Refuses a Hugging Face folder whose tensors are not exactly the model's.
WeightSource hugging_face_weights(const std::string& folder, const Model& model);

// Of that, or of a checkpoint. For one thread.
WeightSource saved_weights(const std::string& folder, const Model& model);

void write_weights(Engine& engine, const WeightSource& source, int threads = 1);

}  // namespace titan
