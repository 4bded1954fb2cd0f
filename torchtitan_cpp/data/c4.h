// The English part of allenai/c4, on the Hugging Face hub.
#pragma once

#include <string_view>

#include "torchtitan_cpp/data/dataset.h"

namespace titan {

// `split` is "train" or "validation". Sends nothing: each shard is fetched when it is needed.
Dataset c4_on_the_hub(std::string_view split);

}  // namespace titan
