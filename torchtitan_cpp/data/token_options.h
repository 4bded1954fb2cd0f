// How files become tokens.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "torchtitan_cpp/data/chat_template.h"
#include "torchtitan_cpp/tokenizers/text_rules.h"

namespace titan {

// How examples become samples.
struct ExampleLayout {
  int64_t sample_tokens = 0;
  bool packs = true;
  std::optional<int64_t> shuffle_seed;  // to mix a file's examples before they are packed
};

struct TokenOptions {
  std::string text_field = "text";
  std::string cache_dir;   // empty: under XDG_CACHE_HOME
  int64_t vocab_size = 0;  // the model's, which bounds the ids of token files; 0: the tokenizer's
  TextRules rules;
  std::string token_dtype;       // of token files without a header
  bool masks_documents = false;  // so that a marker that would part one is refused
  bool verify = false;           // read each entry whole when it is opened, and replace it if it is damaged
  // The rest is for examples.
  std::string dataset_format = "auto";
  bool special_tokens = true;  // their text becomes that token, wherever it is
  ChatTemplate chat_template;
  ExampleLayout layout;
};

}  // namespace titan
