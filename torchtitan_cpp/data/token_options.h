// How files become tokens.
#pragma once

#include <cstdint>
#include <string>

#include "torchtitan_cpp/tokenizers/text_rules.h"

namespace titan {

struct TokenOptions {
  std::string text_field = "text";
  std::string cache_dir;   // empty: under XDG_CACHE_HOME
  int64_t vocab_size = 0;  // the model's, which bounds the ids of token files; 0: the tokenizer's
  TextRules rules;
  std::string token_dtype;       // of token files without a header
  bool masks_documents = false;  // so that a marker that would part one is refused
  bool verify = false;           // read each entry whole when it is opened, and replace it if it is damaged
};

}  // namespace titan
