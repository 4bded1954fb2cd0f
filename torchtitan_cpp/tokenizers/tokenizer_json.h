// Hugging Face's tokenizer.json, where its model is BPE. docs/tokenizers.md lists what it may hold.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "torchtitan_cpp/tokenizers/tokenizer.h"

namespace titan {

inline constexpr std::string_view kTokenizerJsonKind = "Hugging Face BPE";

bool looks_like_json(std::string_view content);

// BOS and EOS come from the configs beside `path`.
std::unique_ptr<Tokenizer> load_tokenizer_json(const std::string& path, std::string_view content);

}  // namespace titan
