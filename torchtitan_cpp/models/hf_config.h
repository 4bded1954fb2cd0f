// Reading a Hugging Face Llama config.json.
#pragma once

#include <string>
#include <string_view>

#include "torchtitan_cpp/models/llama_args.h"

namespace titan {

// `path` is the file or its folder. head_dim is 0 where it is just dim / n_heads, so that it follows
// overrides of those. Refuses a model that we would compute differently; the message starts with `source`.
LlamaArgs read_hf_config(const std::string& path, std::string_view source = "model.config_path");

}  // namespace titan
