// Llama 2's tokenizer. Debian's SentencePiece header clashes with Abseil's, so only sentencepiece.cc sees it.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "torchtitan_cpp/tokenizers/tokenizer.h"

namespace titan {

// Null unless `content` is a SentencePiece model. `path` is for messages.
std::unique_ptr<Tokenizer> try_load_sentencepiece(const std::string& path, std::string_view content);

}  // namespace titan
