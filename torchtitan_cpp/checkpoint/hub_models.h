// A hub id, such as meta-llama/Llama-3.2-1B, in place of a model's folder.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace titan {

enum class ModelPart : uint8_t { kConfig, kTokenizer, kAllButWeights, kAll };

// OWNER/NAME, unless it exists here, its OWNER does, or it is named like a file.
bool is_hub_id(const std::string& path);

// `path`, unless it is a hub id: then the folder in the hub's cache, to which the part has been downloaded.
// When the hub cannot be reached, what is there already will do. Refusals name `option`.
std::string locate_model(const std::string& path, ModelPart part, std::string_view option);

}  // namespace titan
