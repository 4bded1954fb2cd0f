#include "torchtitan_cpp/checkpoint/hf_tokenizer.h"

#include <algorithm>
#include <tuple>
#include <unordered_set>
#include <vector>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/files.h"
#include "torchtitan_cpp/base/json.h"
#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/tokenizers/byte_tokens.h"
#include "torchtitan_cpp/tokenizers/sentencepiece_model.h"
#include "torchtitan_cpp/tokenizers/tokenizer_config.h"
#include "torchtitan_cpp/tokenizers/tokenizer_json.h"

namespace titan {
namespace {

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
};

Vocabulary byte_level_vocabulary(const Tokenizer& tokenizer) {
  Vocabulary vocabulary;
  for (const std::string& bytes : tokenizer.pieces()) {
    vocabulary.scores.push_back(-static_cast<double>(vocabulary.tokens.size()));
    vocabulary.tokens.push_back(spell_bytes(bytes));
  }
  return vocabulary;
}

Vocabulary sentencepiece_vocabulary(const Tokenizer& tokenizer, const SentencePieceBpe& bpe) {
  Vocabulary vocabulary{.tokens = tokenizer.pieces()};
  for (const SentencePieceBpe::Piece& piece : bpe.pieces) vocabulary.scores.push_back(piece.score);
  return vocabulary;
}

// A tiktoken file has no names for its special tokens, and Llama's releases differ in them.
Json pipeline_with(Json pipeline, const Vocabulary& vocabulary, const Tokenizer& tokenizer,
                   const Json& config) {
  for (size_t id = 0; id < vocabulary.tokens.size(); ++id)
    pipeline["model"]["vocab"][vocabulary.tokens[id]] = id;
  pipeline["model"]["merges"] = merges_of(vocabulary.tokens, vocabulary.scores);
  for (const auto& [id, name] : tokenizer.special_tokens()) {
    Json& token = pipeline["added_tokens"].emplace_back();
    token["id"] = id;
    token["content"] =
        config.value(Json::json_pointer(fmt::format("/added_tokens_decoder/{}/content", id)), name);
    token["special"] = true;
    for (const char* key : {"single_word", "lstrip", "rstrip", "normalized"}) token[key] = false;
  }
  return pipeline;
}

// Null for a SentencePiece model that no tokenizer.json of ours can stand for.
Json pipeline_of(const Tokenizer& tokenizer, const std::string& path, const Json& config) {
  if (tokenizer.kind() == kTokenizerJsonKind) return parse_json_object(read_file(path), path);
  if (tokenizer.kind() != "SentencePiece")
    return pipeline_with(Json::parse(kByteLevelPipeline), byte_level_vocabulary(tokenizer), tokenizer,
                         config);
  const std::optional<SentencePieceBpe> bpe = read_plain_bpe(read_file(path));
  if (!bpe) return {};
  Json pipeline = Json::parse(kSentencePiecePipeline);
  if (!bpe->adds_leading_space) {
    for (Json* steps : {&pipeline["normalizer"]["normalizers"], &pipeline["decoder"]["decoders"]}) {
      steps->erase(steps->size() - 1);
    }
  }
  return pipeline_with(std::move(pipeline), sentencepiece_vocabulary(tokenizer, *bpe), tokenizer, config);
}

// Returns whether that changed it.
bool encode_as_in_training(Json& pipeline, const Tokenizer& tokenizer, bool adds_bos) {
  bool has_changed = false;
  for (const char* key : {"truncation", "padding"}) {
    if (pipeline.value(key, Json()).is_null()) continue;
    pipeline[key] = nullptr;
    has_changed = true;
  }
  Json& processor = pipeline["post_processor"];
  if (post_processor_adds(Json{{"post_processor", processor}}.dump(), tokenizer.bos()) == adds_bos)
    return has_changed;
  processor = adds_bos ? Json::parse(kBeginWithBos) : Json();
  if (adds_bos) {
    processor["special_tokens"]["bos"]["ids"].push_back(tokenizer.bos());
    processor["special_tokens"]["bos"]["tokens"].push_back(tokenizer.special_tokens().at(tokenizer.bos()));
  }
  return true;
}

Json source_config(const Tokenizer& tokenizer, const std::string& path, const SourceFiles& sources) {
  if (sources.contains(kTokenizerConfigFile))
    return parse_json_object(sources.at(kTokenizerConfigFile), kTokenizerConfigFile);
  if (tokenizer.kind() == kTokenizerJsonKind) return Json::parse(gather_tokenizer_config(path));
  return {{"clean_up_tokenization_spaces", false}};
}

}  // namespace

SourceFiles hugging_face_tokenizer(const Tokenizer& tokenizer, const std::string& path, bool adds_bos,
                                   const SourceFiles& sources) {
  SourceFiles files;
  for (const auto& [name, content] : sources) {
    if (name != kModelConfigFile && name != kGenerationConfigFile) files[name] = decode_text(content, name);
  }
  const bool is_json = tokenizer.kind() == kTokenizerJsonKind;
  if (!path.empty()) files[is_json ? kTokenizerJsonFile : "tokenizer.model"] = read_file(path);
  Json config = source_config(tokenizer, path, sources);
  Json pipeline = pipeline_of(tokenizer, path, config);
  if (pipeline.is_null()) {
    log_warning(
        "{} is not plain BPE like Llama 2's, so the export has no tokenizer.json; use it with the "
        "sentencepiece library, since transformers' own conversion may give other ids",
        path);
  } else if (encode_as_in_training(pipeline, tokenizer, adds_bos) || !is_json) {
    files[kTokenizerJsonFile] = pipeline.dump();
  }
  // Any other class builds a pipeline of its own, which may give other ids.
  config["tokenizer_class"] = pipeline.is_null() ? "LlamaTokenizer" : "PreTrainedTokenizerFast";
  for (const char* key : {"auto_map", "bos_token_id", "eos_token_id"}) config.erase(key);
  const SpecialTokens& names = tokenizer.special_tokens();
  config.emplace("bos_token", tokenizer.bos() == kNoToken ? Json() : Json(names.at(tokenizer.bos())));
  config.emplace("eos_token", names.at(tokenizer.eos()));
  config["add_bos_token"] = adds_bos;
  config.emplace("model_input_names", Json::array({"input_ids", "attention_mask"}));
  files[kTokenizerConfigFile] = format_json(config);
  return files;
}

}  // namespace titan
