// Our tokenizers, as transformers reads them.
#pragma once

#include <string>

#include "torchtitan_cpp/checkpoint/saved_model.h"

namespace titan {

// The content of each file, by name. `path` is the file that the tokenizer came from, or empty. The files
// give the same ids, begin a text with BOS if `adds_bos`, and keep all else that the `sources` say.
SourceFiles hugging_face_tokenizer(const Tokenizer& tokenizer, const std::string& path, bool adds_bos,
                                   const SourceFiles& sources);

}  // namespace titan
