// The weights of a Hugging Face folder or a checkpoint, as those of a plain model.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "torchtitan_cpp/checkpoint/checkpoint.h"

namespace titan {

// Writes a block of a parameter, row r at out + r * stride. Called from several threads at once.
using WeightSource = std::function<void(const Parameter&, const Block&, float* out, int64_t stride)>;

// A checkpoint's frozen weights come from its base, which is at `base_path` unless that is empty, and its
// adapters are merged into them. Verifies neither, but refuses a Hugging Face folder whose tensors are not
// exactly the model's.
WeightSource saved_weights(const std::string& folder, const ModelArgs& args,
                           const std::string& base_path = "");

// The folder of a checkpoint's base. Refuses if there is none.
std::string locate_base(const Checkpoint& checkpoint, const std::string& base_path);

// Of one share of the parameters, by name. The form of the files does not enter.
std::map<std::string, std::string> digest_weights(const WeightSource& source,
                                                  const std::vector<Parameter>& parameters, int64_t share = 0,
                                                  int64_t shares = 1);

// Refuses a base other than the one that the checkpoint was trained on, if it has one, by one share of its
// weights.
void verify_base(const Checkpoint& checkpoint, const std::string& base_path, int64_t share = 0,
                 int64_t shares = 1);

}  // namespace titan
