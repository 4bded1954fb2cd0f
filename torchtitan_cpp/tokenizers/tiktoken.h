// Llama 3's tokenizer: a tiktoken vocabulary, one "base64 rank" per line, with Llama 3's split pattern and
// its 256 special tokens after the last rank.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "torchtitan_cpp/tokenizers/tokenizer.h"

namespace titan {

// The first `count`, from BOS on.
SpecialTokens llama3_special_tokens(int32_t bos, int64_t count);

// Judges by the first line.
bool looks_like_tiktoken(std::string_view content);

// `path` is for messages.
std::unique_ptr<Tokenizer> load_tiktoken(const std::string& path, std::string_view content);

}  // namespace titan
