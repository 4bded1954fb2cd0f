// Choosing parameters by the names that users give.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "torchtitan_cpp/models/model.h"

namespace titan {

// Whether a name in `names` is a run of whole parts of the parameter's, ours or Hugging Face's: "wq",
// "self_attn.q_proj" or "layers.3".
bool is_named_in(const Parameter& parameter, const std::vector<std::string>& names);

void freeze_modules(Model& model, const std::vector<std::string>& names);

// Refuses a name that none of the `candidates` has. They are `what`, as in "linear layer of the blocks".
void refuse_unknown_modules(std::string_view option, const std::vector<std::string>& names,
                            const std::vector<Parameter>& candidates, std::string_view what);

}  // namespace titan
