// What the files beside a tokenizer say about it.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <variant>

namespace titan {

inline constexpr const char* kTokenizerJsonFile = "tokenizer.json";
inline constexpr const char* kTokenizerConfigFile = "tokenizer_config.json";

// Nothing, a token's name, or its id.
using TokenReference = std::variant<std::monostate, std::string, int64_t>;

struct BosAndEos {
  TokenReference bos;
  TokenReference eos;
};

// Each from the first of tokenizer_config.json, special_tokens_map.json and config.json that gives it.
BosAndEos configured_bos_and_eos(const std::string& tokenizer_path);

// One tokenizer_config.json that stands for all those files, and for chat_template.jinja.
std::string gather_tokenizer_config(const std::string& tokenizer_path);

// The content of the files that transformers reads beside a tokenizer, by their paths from its folder. `path`
// is as for load_tokenizer().
std::map<std::string, std::string> read_tokenizer_side_files(const std::string& path);

// Whether the post-processor of this tokenizer.json puts `id` before a text.
bool post_processor_adds(std::string_view content, int32_t id);

// What those files say.
struct TokenizerConventions {
  bool denies_bos = false;     // bos_token is null
  bool adds_bos = true;        // when transformers encodes a text
  std::string chat_templates;  // all of them, joined
  int64_t largest_added_id = -1;
};
TokenizerConventions read_tokenizer_conventions(const std::string& path, int32_t bos);

}  // namespace titan
