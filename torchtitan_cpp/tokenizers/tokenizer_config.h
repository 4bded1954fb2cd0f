// What the files beside a tokenizer.json say about it.
#pragma once

#include <cstdint>
#include <string>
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

// The same with BOS and EOS by name, and with the class by which transformers uses tokenizer.json as it is.
std::string exported_tokenizer_config(const std::string& tokenizer_path, const std::string& bos,
                                      const std::string& eos);

}  // namespace titan
