// Our tokenizers, as transformers reads them.
#pragma once

#include <map>
#include <string>

#include "torchtitan_cpp/tokenizers/tokenizer.h"

namespace titan {

// The content of each file, by name. `path` is the file that the tokenizer came from, or empty.
std::map<std::string, std::string> hugging_face_tokenizer(const Tokenizer& tokenizer,
                                                          const std::string& path);

}  // namespace titan
