#include "torchtitan_cpp/checkpoint/hf_tokenizer.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <tuple>
#include <unordered_set>
#include <vector>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/files.h"
#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/tokenizers/sentencepiece_model.h"
#include "torchtitan_cpp/tokenizers/spelling.h"
#include "torchtitan_cpp/tokenizers/tokenizer_config.h"
#include "torchtitan_cpp/tokenizers/tokenizer_json.h"

namespace titan {
namespace {

using Json = nlohmann::json;
using Files = std::map<std::string, std::string>;

// Llama 3's pipeline: split into words, and merge their bytes.
constexpr const char* kByteLevelPipeline = R"json({
  "version": "1.0",
  "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
    {"type": "Split", "behavior": "Isolated", "invert": false, "pattern": {"Regex":
      "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}{1,3}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}},
    {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": false}]},
  "model": {"type": "BPE", "ignore_merges": true, "merges": []},
  "decoder": {"type": "ByteLevel", "add_prefix_space": true, "trim_offsets": true, "use_regex": true}
})json";

// Llama 2's: spell spaces as U+2581, merge the characters of the whole text, and spell unknown ones as bytes.
constexpr const char* kSentencePiecePipeline = R"json({
  "version": "1.0",
  "normalizer": {"type": "Sequence", "normalizers": [
    {"type": "Replace", "pattern": {"String": " "}, "content": "\u2581"},
    {"type": "Prepend", "prepend": "\u2581"}]},
  "model": {"type": "BPE", "byte_fallback": true, "merges": []},
  "decoder": {"type": "Sequence", "decoders": [
    {"type": "Replace", "pattern": {"String": "\u2581"}, "content": " "},
    {"type": "ByteFallback"},
    {"type": "Fuse"},
    {"type": "Strip", "content": " ", "start": 1, "stop": 0}]}
})json";

constexpr const char* kBeginWithBos = R"json({
  "type": "TemplateProcessing",
  "single": [{"SpecialToken": {"id": "bos", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
  "pair": [{"SpecialToken": {"id": "bos", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}},
           {"SpecialToken": {"id": "bos", "type_id": 1}}, {"Sequence": {"id": "B", "type_id": 1}}],
  "special_tokens": {"bos": {"id": "bos"}}
})json";

// Llama 3's names, by their distance from BOS.
std::string special_token(int64_t index) {
  static const std::map<int64_t, std::string_view> named = {
      {0, "begin_of_text"}, {1, "end_of_text"}, {6, "start_header_id"}, {7, "end_header_id"}, {9, "eot_id"}};
  const auto next = named.lower_bound(index);
  if (next != named.end() && next->first == index) return fmt::format("<|{}|>", next->second);
  return fmt::format("<|reserved_special_token_{}|>", index - std::distance(named.begin(), next));
}

// Both kinds join any two parts that make a token, so each way to cut a token in two is a merge, with that
// token's score. Among equal scores they take the leftmost, which longer left parts first imitates.
Json merges_of(const std::vector<std::string>& tokens, const std::vector<double>& scores) {
  const std::unordered_set<std::string_view> known(tokens.begin(), tokens.end());
  std::vector<std::tuple<double, size_t, size_t>> cuts;  // score, bytes on the left, token
  for (size_t id = 0; id < tokens.size(); ++id) {
    const std::string_view token = tokens[id];
    for (size_t cut = 1; cut < token.size(); ++cut) {
      if (!known.contains(token.substr(0, cut)) || !known.contains(token.substr(cut))) continue;
      cuts.emplace_back(scores[id], cut, id);
    }
  }
  std::ranges::sort(cuts, std::greater());
  Json merges = Json::array();
  for (const auto& [score, cut, id] : cuts) merges.push_back(std::string(tokens[id]).insert(cut, " "));
  return merges;
}

struct Vocabulary {
  std::vector<std::string> tokens;  // those of the BPE model, by id
  std::vector<double> scores;
  std::map<int64_t, std::string> special;
};

Vocabulary byte_level_vocabulary(const Tokenizer& tokenizer) {
  Vocabulary vocabulary;
  for (const std::string& bytes : tokenizer.pieces()) {
    vocabulary.scores.push_back(-static_cast<double>(vocabulary.tokens.size()));
    vocabulary.tokens.push_back(spell_bytes(bytes));
  }
  for (int64_t id = tokenizer.bos(); id < tokenizer.vocab_size(); ++id) {
    vocabulary.special[id] = special_token(id - tokenizer.bos());
  }
  return vocabulary;
}

Vocabulary sentencepiece_vocabulary(const Tokenizer& tokenizer, const SentencePieceBpe& bpe) {
  Vocabulary vocabulary{.tokens = tokenizer.pieces()};
  for (int64_t id = 0; id < std::ssize(vocabulary.tokens); ++id) {
    vocabulary.scores.push_back(bpe.pieces.at(id).score);
    if (bpe.pieces[id].is_special) vocabulary.special[id] = vocabulary.tokens[id];
  }
  return vocabulary;
}

std::string config_of(const char* tokenizer_class, const std::string& bos, const std::string& eos) {
  Json config;
  config["tokenizer_class"] = tokenizer_class;
  config["bos_token"] = bos;
  config["eos_token"] = eos;
  config["add_bos_token"] = true;
  config["clean_up_tokenization_spaces"] = false;
  for (const char* input : {"input_ids", "attention_mask"}) config["model_input_names"].push_back(input);
  return config.dump(2);
}

Files files_of(Json pipeline, const Vocabulary& vocabulary, const Tokenizer& tokenizer) {
  for (size_t id = 0; id < vocabulary.tokens.size(); ++id)
    pipeline["model"]["vocab"][vocabulary.tokens[id]] = id;
  pipeline["model"]["merges"] = merges_of(vocabulary.tokens, vocabulary.scores);
  for (const auto& [id, content] : vocabulary.special) {
    Json& token = pipeline["added_tokens"].emplace_back();
    token["id"] = id;
    token["content"] = content;
    token["special"] = true;
    for (const char* key : {"single_word", "lstrip", "rstrip", "normalized"}) token[key] = false;
  }
  const std::string& bos = vocabulary.special.at(tokenizer.bos());
  pipeline["post_processor"] = Json::parse(kBeginWithBos);
  pipeline["post_processor"]["special_tokens"]["bos"]["ids"].push_back(tokenizer.bos());
  pipeline["post_processor"]["special_tokens"]["bos"]["tokens"].push_back(bos);
  return {{"tokenizer.json", pipeline.dump()},
          {"tokenizer_config.json",
           config_of("PreTrainedTokenizerFast", bos, vocabulary.special.at(tokenizer.eos()))}};
}

Files sentencepiece_files(const Tokenizer& tokenizer, const std::string& path) {
  const std::optional<SentencePieceBpe> bpe = read_plain_bpe(read_file(path));
  if (!bpe) {
    log_warning(
        "{} is not plain BPE like Llama 2's, so the export has no tokenizer.json, and transformers' own "
        "conversion of it may give other ids",
        path);
    const std::vector<std::string> pieces = tokenizer.pieces();
    return {{"tokenizer_config.json",
             config_of("LlamaTokenizer", pieces.at(tokenizer.bos()), pieces.at(tokenizer.eos()))}};
  }
  Json pipeline = Json::parse(kSentencePiecePipeline);
  if (!bpe->adds_leading_space) {
    for (Json* steps : {&pipeline["normalizer"]["normalizers"], &pipeline["decoder"]["decoders"]}) {
      steps->erase(steps->size() - 1);
    }
  }
  return files_of(std::move(pipeline), sentencepiece_vocabulary(tokenizer, *bpe), tokenizer);
}

}  // namespace

Files hugging_face_tokenizer(const Tokenizer& tokenizer, const std::string& path) {
  const std::string_view kind = tokenizer.kind();
  if (kind == kTokenizerJsonKind) {
    const std::vector<std::string> names = tokenizer.pieces();
    return {{kTokenizerJsonFile, read_file(path)},
            {kTokenizerConfigFile,
             exported_tokenizer_config(path, names.at(tokenizer.bos()), names.at(tokenizer.eos()))}};
  }
  check(kind == "SentencePiece" || kind == "tiktoken" || kind == "bytes", "a {} tokenizer cannot be exported",
        kind);
  Files files = kind == "SentencePiece"
                    ? sentencepiece_files(tokenizer, path)
                    : files_of(Json::parse(kByteLevelPipeline), byte_level_vocabulary(tokenizer), tokenizer);
  if (!path.empty()) files["tokenizer.model"] = read_file(path);
  return files;
}

}  // namespace titan
