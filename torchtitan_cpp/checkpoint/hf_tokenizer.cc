#include "torchtitan_cpp/checkpoint/hf_tokenizer.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/files.h"

namespace titan {
namespace {

using Json = nlohmann::json;

// Llama 3's pipeline: split into words, merge their bytes, and begin with BOS.
constexpr const char* kByteLevelPipeline = R"json({
  "version": "1.0",
  "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
    {"type": "Split", "behavior": "Isolated", "invert": false, "pattern": {"Regex":
      "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}{1,3}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}},
    {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": false}]},
  "model": {"type": "BPE", "ignore_merges": true, "merges": []},
  "post_processor": {"type": "TemplateProcessing",
    "single": [{"SpecialToken": {"id": "bos", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
    "pair": [{"SpecialToken": {"id": "bos", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}},
             {"SpecialToken": {"id": "bos", "type_id": 1}}, {"Sequence": {"id": "B", "type_id": 1}}],
    "special_tokens": {"bos": {"id": "bos", "ids": [], "tokens": ["<|begin_of_text|>"]}}},
  "decoder": {"type": "ByteLevel", "add_prefix_space": true, "trim_offsets": true, "use_regex": true}
})json";

constexpr const char* kByteLevelConfig = R"({
  "tokenizer_class": "PreTrainedTokenizerFast",
  "bos_token": "<|begin_of_text|>",
  "eos_token": "<|end_of_text|>",
  "clean_up_tokenization_spaces": false,
  "model_input_names": ["input_ids", "attention_mask"]
}
)";

// Llama 3's names, by their distance from BOS.
std::string special_token(int64_t index) {
  static const std::map<int64_t, std::string_view> named = {
      {0, "begin_of_text"}, {1, "end_of_text"}, {6, "start_header_id"}, {7, "end_header_id"}, {9, "eot_id"}};
  const auto next = named.lower_bound(index);
  if (next != named.end() && next->first == index) return fmt::format("<|{}|>", next->second);
  return fmt::format("<|reserved_special_token_{}|>", index - std::distance(named.begin(), next));
}

// Byte-level BPE spells each byte as a character: a printable one as itself, and the others from U+0100 on.
std::string spell(std::string_view bytes) {
  static const std::array<std::string, 256> characters = [] {
    std::array<std::string, 256> table;
    uint32_t spare = 0x100;
    for (uint32_t byte = 0; byte < table.size(); ++byte) {
      const bool printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      const uint32_t code = printable ? byte : spare++;
      table.at(byte) = code < 0x80 ? std::string(1, static_cast<char>(code))
                                   : std::string{static_cast<char>(0xC0U | (code >> 6U)),
                                                 static_cast<char>(0x80U | (code & 0x3FU))};
    }
    return table;
  }();
  std::string text;
  for (const char byte : bytes) text += characters.at(static_cast<unsigned char>(byte));
  return text;
}

// tiktoken joins any two parts that make a token, so each way to cut a token in two is a merge of its rank.
void add_merges(const std::vector<std::string>& tokens, Json& merges) {
  std::unordered_map<std::string_view, size_t> ranks;
  for (size_t rank = 0; rank < tokens.size(); ++rank) ranks[tokens[rank]] = rank;
  for (const std::string_view token : tokens) {
    std::vector<std::pair<size_t, size_t>> halves;
    for (size_t cut = 1; cut < token.size(); ++cut) {
      const auto left = ranks.find(token.substr(0, cut));
      const auto right = ranks.find(token.substr(cut));
      if (left != ranks.end() && right != ranks.end()) halves.emplace_back(left->second, right->second);
    }
    std::ranges::sort(halves);
    for (const auto& [left, right] : halves)
      merges.push_back(spell(tokens[left]) + " " + spell(tokens[right]));
  }
}

std::string byte_level_tokenizer(const Tokenizer& tokenizer) {
  const std::vector<std::string> tokens = tokenizer.pieces();
  Json json = Json::parse(kByteLevelPipeline);
  for (size_t id = 0; id < tokens.size(); ++id) json["model"]["vocab"][spell(tokens[id])] = id;
  add_merges(tokens, json["model"]["merges"]);
  json["post_processor"]["special_tokens"]["bos"]["ids"].push_back(tokenizer.bos());
  for (int64_t id = tokenizer.bos(); id < tokenizer.vocab_size(); ++id) {
    Json& token = json["added_tokens"].emplace_back();
    token["id"] = id;
    token["content"] = special_token(id - tokenizer.bos());
    token["special"] = true;
    for (const char* key : {"single_word", "lstrip", "rstrip", "normalized"}) token[key] = false;
  }
  return json.dump();
}

std::string sentencepiece_config(const Tokenizer& tokenizer) {
  const std::vector<std::string> pieces = tokenizer.pieces();
  Json config;
  config["tokenizer_class"] = "LlamaTokenizer";
  config["bos_token"] = pieces.at(tokenizer.bos());
  config["eos_token"] = pieces.at(tokenizer.eos());
  config["add_bos_token"] = true;
  config["clean_up_tokenization_spaces"] = false;
  return config.dump(2);
}

}  // namespace

std::map<std::string, std::string> hugging_face_tokenizer(const Tokenizer& tokenizer,
                                                          const std::string& path) {
  std::map<std::string, std::string> files;
  // transformers prefers tokenizer.json, and model.tokenizer_path prefers this.
  if (!path.empty()) files["tokenizer.model"] = read_file(path);
  if (tokenizer.kind() == "SentencePiece") {
    files["tokenizer_config.json"] = sentencepiece_config(tokenizer);
  } else {
    check(tokenizer.kind() == "tiktoken" || tokenizer.kind() == "bytes", "a {} tokenizer cannot be exported",
          tokenizer.kind());
    files["tokenizer.json"] = byte_level_tokenizer(tokenizer);
    files["tokenizer_config.json"] = kByteLevelConfig;
  }
  return files;
}

}  // namespace titan
