// The config.json and generation_config.json of an export.
#pragma once

#include <string>

#include "torchtitan_cpp/checkpoint/saved_model.h"

namespace titan {

// Those of the model's source, with what training has changed. `tokenizer` is null if the model has none.
SourceFiles hugging_face_configs(const SavedModel& model, const Tokenizer* tokenizer,
                                 const std::string& dtype);

}  // namespace titan
