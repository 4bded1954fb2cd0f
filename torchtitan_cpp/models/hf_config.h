// Reading and writing a Hugging Face config.json, by its family's keys.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "torchtitan_cpp/models/model_args.h"

namespace titan {

struct Family;

// `path` is the file or its folder. head_dim is 0 where it is just dim / n_heads, so that it follows
// overrides of those. Refuses a model that we would compute differently; the message starts with `source`.
ModelArgs read_hf_config(const std::string& path, std::string_view source = "model.config_path");

// The same for a config's text, in which the family's defaults fill the gaps.
ModelArgs family_args(const Family& family, std::string_view config = "{}");

// `source`, or an empty object, with all that describes the model. `trained_length` is the longest sequence
// that it has seen.
std::string write_hf_config(const ModelArgs& args, std::string_view source, int64_t trained_length);

// What writing and reading again leaves of a model.
ModelArgs as_exported(ModelArgs args);

// The rates of dropout that a config asks for in vain: "resid_pdrop = 0.1".
std::vector<std::string> unapplied_dropout(const ModelArgs& args, std::string_view config);

}  // namespace titan
