#include "torchtitan_cpp/tokenizers/tokenizer_json.h"

#include <absl/container/flat_hash_map.h>
#include <simdjson.h>

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>
#include <variant>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/tokenizers/byte_tokens.h"
#include "torchtitan_cpp/tokenizers/pattern.h"
#include "torchtitan_cpp/tokenizers/pipeline.h"
#include "torchtitan_cpp/tokenizers/tokenizer_config.h"

namespace titan {
namespace {

using JsonValue = simdjson::dom::element;
using JsonArray = simdjson::dom::array;
using JsonObject = simdjson::dom::object;

constexpr size_t kDeepestNesting = 32;
constexpr size_t kMostSteps = 16;

template <typename T>
T as(JsonValue value, std::string_view name) {
  T result{};
  if (value.get(result) != simdjson::SUCCESS) refuse("\"{}\" has a value of the wrong type", name);
  return result;
}

// Empty for a key that is absent or null.
template <typename T>
std::optional<T> member(JsonObject object, std::string_view key) {
  JsonValue value;
  if (object[key].get(value) != simdjson::SUCCESS || value.is_null()) return std::nullopt;
  return as<T>(value, key);
}

template <typename T>
T required(JsonObject object, std::string_view key) {
  const std::optional<T> value = member<T>(object, key);
  if (!value) refuse("\"{}\" is missing", key);
  return *value;
}

// The tokens as the file spells them.
class TokenNames {
 public:
  explicit TokenNames(JsonObject vocab) {
    // Ids may leave gaps, but a wild one must not size the table.
    const auto id_limit = static_cast<int64_t>(2 * vocab.size()) + 65'536;
    ids_.reserve(vocab.size());
    for (const auto [name, value] : vocab) {
      const auto id = as<int64_t>(value, "vocab");
      if (id < 0 || id >= id_limit) refuse("the id {} of the token \"{}\" is out of range", id, name);
      add(name, static_cast<int32_t>(id));
    }
  }

  void add(std::string_view name, int32_t id) {
    if (id >= size()) names_.resize(id + 1);
    if (name.empty()) refuse("the token {} is empty", id);
    if (!names_[id].empty()) refuse(R"(the tokens "{}" and "{}" both have the id {})", names_[id], name, id);
    if (!ids_.emplace(std::string(name), id).second) refuse("the token \"{}\" is listed twice", name);
    names_[id] = name;
  }

  int32_t find(std::string_view name) const {
    const auto found = ids_.find(absl::string_view(name.data(), name.size()));
    return found == ids_.end() ? kNoToken : found->second;
  }

  int32_t size() const { return static_cast<int32_t>(names_.size()); }
  int32_t count() const { return static_cast<int32_t>(ids_.size()); }
  const std::vector<std::string>& by_id() const { return names_; }

 private:
  std::vector<std::string> names_;
  absl::flat_hash_map<std::string, int32_t> ids_;
};

// Calls read(type, step) for the step, or for each in a Sequence.
void for_each_step(JsonObject step, std::string_view list,
                   const std::function<void(std::string_view, JsonObject)>& read) {
  const auto type = required<std::string_view>(step, "type");
  if (type != "Sequence") {
    read(type, step);
    return;
  }
  for (const JsonValue inner : required<JsonArray>(step, list))
    for_each_step(as<JsonObject>(inner, list), list, read);
}

TextPipeline::Normalizer read_normalizer(std::string_view type, JsonObject step) {
  using Normalizer = TextPipeline::Normalizer;
  if (type == "NFC") return {Normalizer::kNfc};
  if (type == "Prepend")
    return {.kind = Normalizer::kPrepend, .to = std::string(required<std::string_view>(step, "prepend"))};
  if (type != "Replace") refuse("the normalizer {} is not implemented", type);
  const auto from = member<std::string_view>(required<JsonObject>(step, "pattern"), "String").value_or("");
  const auto to = required<std::string_view>(step, "content");
  if (from.empty() || to.empty()) {
    refuse("the normalizer Replace is not implemented for a Regex or an empty String or content");
  }
  return {Normalizer::kReplace, std::string(from), std::string(to)};
}

WordSplitter read_split(JsonObject step) {
  const auto behavior = required<std::string_view>(step, "behavior");
  const bool inverted = member<bool>(step, "invert").value_or(false);
  const bool keeps_gaps = behavior == "Isolated";
  if (!keeps_gaps && !(behavior == "Removed" && inverted)) {
    refuse("the pre-tokenizer Split is not implemented for the behavior {} with invert = {}", behavior,
           inverted);
  }
  const auto pattern = required<JsonObject>(step, "pattern");
  const auto literal = member<std::string_view>(pattern, "String");
  return WordSplitter(literal ? literal_pattern(*literal) : required<std::string_view>(pattern, "Regex"),
                      keeps_gaps);
}

TextPipeline::PreTokenizer read_metaspace(JsonObject step) {
  const auto replacement = required<std::string_view>(step, "replacement");
  if (replacement != kSpaceMark)
    refuse("Metaspace is not implemented for the replacement \"{}\"", replacement);
  const bool adds_prefix = member<bool>(step, "add_prefix_space").value_or(true);
  const auto scheme =
      adds_prefix ? member<std::string_view>(step, "prepend_scheme").value_or("always") : "never";
  if (scheme != "always" && scheme != "first" && scheme != "never") {
    refuse("Metaspace is not implemented for the prepend_scheme \"{}\"", scheme);
  }
  TextPipeline::PreTokenizer result{.marks_spaces = true,
                                    .prefix = std::string(scheme == "never" ? "" : kSpaceMark),
                                    .prefixes_only_first = scheme == "first"};
  if (member<bool>(step, "split").value_or(true))
    result.splitter.emplace(fmt::format("{0}[^{0}]*", kSpaceMark));
  return result;
}

TextPipeline::PreTokenizer read_pre_tokenizer(std::string_view type, JsonObject step) {
  if (type == "Split") return {.splitter = read_split(step)};
  if (type == "Metaspace") return read_metaspace(step);
  if (type == "Digits") {
    // Here the library goes by Rust's tables, which have the numbers of Unicode 17 too.
    const std::string digit = "[\\p{N}\U00011DE0-\U00011DE9\U00016FF4-\U00016FF6]";
    return {.splitter = WordSplitter(required<bool>(step, "individual_digits") ? digit : digit + "+")};
  }
  if (type != "ByteLevel") refuse("the pre-tokenizer {} is not implemented", type);
  TextPipeline::PreTokenizer result{.prefix = required<bool>(step, "add_prefix_space") ? " " : ""};
  if (member<bool>(step, "use_regex").value_or(true)) result.splitter.emplace(kGpt2Pattern);
  return result;
}

// Returns whether the last step is ByteLevel, after which the model sees bytes.
bool read_steps(JsonObject root, TextPipeline& pipeline) {
  if (const auto normalizer = member<JsonObject>(root, "normalizer")) {
    for_each_step(*normalizer, "normalizers", [&](std::string_view type, JsonObject step) {
      pipeline.normalizers.push_back(read_normalizer(type, step));
    });
  }
  bool is_byte_level = false;
  if (const auto pre_tokenizer = member<JsonObject>(root, "pre_tokenizer")) {
    for_each_step(*pre_tokenizer, "pretokenizers", [&](std::string_view type, JsonObject step) {
      if (is_byte_level) refuse("the pre-tokenizer {} after ByteLevel is not implemented", type);
      pipeline.pre_tokenizers.push_back(read_pre_tokenizer(type, step));
      is_byte_level = type == "ByteLevel";
    });
  }
  if (pipeline.normalizers.size() + pipeline.pre_tokenizers.size() > kMostSteps) {
    refuse("more than {} normalizers and pre-tokenizers are not implemented", kMostSteps);
  }
  // Which piece is then the first depends on offsets into the original text, which are not kept.
  for (size_t i = 0; i < pipeline.pre_tokenizers.size(); ++i) {
    if (pipeline.pre_tokenizers[i].prefixes_only_first && (i > 0 || !pipeline.normalizers.empty())) {
      refuse("Metaspace with the prepend_scheme \"first\" is not implemented after another step");
    }
  }
  return is_byte_level;
}

void refuse_other_models(JsonObject model) {
  const auto type = member<std::string_view>(model, "type");
  if (type && *type != "BPE") refuse("the model {} is not implemented, only BPE", *type);
  if (!member<JsonArray>(model, "merges")) refuse("a model without \"merges\" is not implemented, only BPE");
  if (member<double>(model, "dropout").value_or(0) != 0) refuse("BPE with dropout is not implemented");
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!member<std::string_view>(model, affix).value_or("").empty())
      refuse("BPE's {} is not implemented", affix);
  }
}

// A merge is ["left", "right"] or, in older files, "left right".
std::pair<std::string_view, std::string_view> parts_of_merge(JsonValue merge) {
  if (merge.is_array()) {
    const auto pair = as<JsonArray>(merge, "merges");
    if (pair.size() != 2) refuse("a merge has {} parts, not 2", pair.size());
    return {as<std::string_view>(*pair.begin(), "merges"), as<std::string_view>(*++pair.begin(), "merges")};
  }
  const auto text = as<std::string_view>(merge, "merges");
  if (std::ranges::count(text, ' ') != 1) refuse("the merge \"{}\" is not two tokens", text);
  return {text.substr(0, text.find(' ')), text.substr(text.find(' ') + 1)};
}

std::vector<Bpe::Merge> read_merges(JsonArray list, const TokenNames& names) {
  std::vector<Bpe::Merge> merges;
  merges.reserve(list.size());
  for (const JsonValue entry : list) {
    if (entry.is_string() && as<std::string_view>(entry, "merges").starts_with("#version")) continue;
    const auto [left, right] = parts_of_merge(entry);
    const Bpe::Merge merge{names.find(left), names.find(right), names.find(std::string(left).append(right)),
                           static_cast<int32_t>(merges.size())};
    if (merge.left == kNoToken || merge.right == kNoToken || merge.merged == kNoToken) {
      refuse(R"(the merge of "{}" and "{}" needs a token that the vocabulary lacks)", left, right);
    }
    merges.push_back(merge);
  }
  return merges;
}

Bpe::Definition read_model(JsonObject model, const TokenNames& names, bool is_byte_level) {
  Bpe::Definition bpe{.tokens = names.by_id(),
                      .merges = read_merges(required<JsonArray>(model, "merges"), names),
                      .starts_from_bytes = is_byte_level,
                      .takes_whole_words = member<bool>(model, "ignore_merges").value_or(false),
                      .fuses_unknown = member<bool>(model, "fuse_unk").value_or(false)};
  if (is_byte_level) {
    for (std::string& token : bpe.tokens) token = spelled_bytes(token).value_or("");
  }
  if (member<bool>(model, "byte_fallback").value_or(false)) {
    if (is_byte_level) refuse("byte_fallback together with ByteLevel is not implemented");
    for (int byte = 0; byte < 256; ++byte) bpe.fallback_bytes[byte] = names.find(fallback_token(byte));
  }
  if (const auto unknown = member<std::string_view>(model, "unk_token")) {
    bpe.unknown = names.find(*unknown);
    if (bpe.unknown == kNoToken) refuse("the unk_token \"{}\" is not in the vocabulary", *unknown);
  }
  return bpe;
}

// What each of the model's tokens decodes to.
std::vector<std::string> texts_of(const TokenNames& names, const Bpe::Definition& bpe) {
  std::vector<std::string> texts = bpe.tokens;
  for (size_t id = 0; id < texts.size(); ++id) {
    if (texts[id].empty()) texts[id] = names.by_id()[id];
    if (!bpe.starts_from_bytes) texts[id] = replace_all(texts[id], kSpaceMark, " ");
  }
  for (int byte = 0; byte < 256; ++byte) {
    if (bpe.fallback_bytes[byte] != kNoToken) texts[bpe.fallback_bytes[byte]] = static_cast<char>(byte);
  }
  return texts;
}

void read_added_token(JsonObject token, TokenNames& names, std::vector<std::string>& texts,
                      SpecialTokens& special, TextPipeline& pipeline) {
  const std::string content(required<std::string_view>(token, "content"));
  const bool is_special = required<bool>(token, "special");
  const auto has = [&](const char* option) { return member<bool>(token, option).value_or(false); };
  int32_t id = names.find(content);
  if (id == kNoToken) names.add(content, id = names.count());
  // The tokenizers library would number it so, whatever the file says.
  if (const auto listed = required<int64_t>(token, "id"); listed != id) {
    refuse("the added token \"{}\" has the id {}, but its place in the vocabulary is {}", content, listed,
           id);
  }
  texts.resize(names.size());
  const AddedTokens::Token added{id, is_special, has("lstrip"), has("rstrip"), has("single_word")};
  if (required<bool>(token, "normalized")) {
    const std::string normalized = pipeline.normalize(content);
    pipeline.normalized_tokens.add(normalized, added);
    texts[id] = replace_all(normalized, kSpaceMark, " ");
  } else {
    pipeline.raw_tokens.add(content, added);
    texts[id] = content;
  }
  if (!is_special) return;
  texts[id].clear();
  special[id] = content;
}

int32_t find_marker(const TokenNames& names, const TokenReference& configured, std::string_view key,
                    std::initializer_list<std::string_view> usual_names) {
  if (const auto* id = std::get_if<int64_t>(&configured)) {
    if (*id < 0 || *id >= names.size() || names.by_id()[*id].empty()) {
      refuse("the config beside it gives {}_id = {}, which is not in the vocabulary", key, *id);
    }
    return static_cast<int32_t>(*id);
  }
  if (const auto* name = std::get_if<std::string>(&configured)) {
    if (names.find(*name) == kNoToken) {
      refuse("the config beside it gives {} = \"{}\", which is not in the vocabulary", key, *name);
    }
    return names.find(*name);
  }
  for (const std::string_view name : usual_names) {
    if (names.find(name) != kNoToken) return names.find(name);
  }
  return kNoToken;
}

class JsonTokenizer final : public Tokenizer {
 public:
  struct Parts {
    TextPipeline pipeline;
    std::vector<std::string> names;
    std::vector<std::string> texts;
    SpecialTokens special;
    int32_t bos = kNoToken;
    int32_t eos = kNoToken;
  };

  JsonTokenizer(Parts parts, Bpe::Definition bpe) : parts_(std::move(parts)), bpe_(std::move(bpe)) {
    set_special_tokens(std::move(parts_.special));
  }

  int64_t vocab_size() const override { return std::ssize(parts_.names); }
  int32_t bos() const override { return parts_.bos; }
  int32_t eos() const override { return parts_.eos; }
  std::string_view kind() const override { return kTokenizerJsonKind; }
  std::vector<std::string> pieces() const override { return parts_.names; }

  std::vector<int32_t> encode(std::string_view text) const override { return encode_marked(text, {}); }

  std::vector<int32_t> encode_marked(std::string_view text, std::span<const int32_t> markers) const override {
    return parts_.pipeline.encode(text, bpe_, markers);
  }

  std::string decode(std::span<const int32_t> ids) const override {
    std::string text;
    for (const int32_t id : ids) {
      if (id >= 0 && id < vocab_size() && id != bos() && id != eos()) text += parts_.texts[id];
    }
    if (parts_.pipeline.adds_leading_space() && text.starts_with(' ')) text.erase(0, 1);
    return text;
  }

 private:
  Parts parts_;
  Bpe bpe_;
};

std::unique_ptr<Tokenizer> read_tokenizer(JsonObject root, const BosAndEos& configured) {
  const auto model = member<JsonValue>(root, "model");
  if (!model || !model->is_object()) refuse("it has no \"model\", so it is not a tokenizer.json");
  if (const auto version = member<std::string_view>(root, "version").value_or("1.0"); version != "1.0") {
    refuse("version {} of the format is not implemented", version);
  }
  const auto fields = as<JsonObject>(*model, "model");
  refuse_other_models(fields);
  JsonTokenizer::Parts parts;
  const bool is_byte_level = read_steps(root, parts.pipeline);
  TokenNames names(required<JsonObject>(fields, "vocab"));
  Bpe::Definition bpe = read_model(fields, names, is_byte_level);
  parts.texts = texts_of(names, bpe);
  if (const auto added = member<JsonArray>(root, "added_tokens")) {
    for (const JsonValue token : *added) {
      read_added_token(as<JsonObject>(token, "added_tokens"), names, parts.texts, parts.special,
                       parts.pipeline);
    }
  }
  parts.bos = find_marker(names, configured.bos, "bos_token",
                          {"<|begin_of_text|>", "<s>", "<bos>", "<|startoftext|>", "<|endoftext|>"});
  parts.eos =
      find_marker(names, configured.eos, "eos_token", {"<|end_of_text|>", "</s>", "<eos>", "<|endoftext|>"});
  if (parts.eos == kNoToken) {
    refuse(
        R"(it has no token with a usual name such as </s>; give "eos_token" in a tokenizer_config.json beside it)");
  }
  // transformers makes special whatever the config names so.
  for (const int32_t id : {parts.bos, parts.eos}) {
    if (id != kNoToken && parts.special.emplace(id, names.by_id()[id]).second)
      parts.pipeline.raw_tokens.add(names.by_id()[id], {.id = id, .is_special = true});
  }
  parts.names = names.by_id();
  return std::make_unique<JsonTokenizer>(std::move(parts), std::move(bpe));
}

void warn_of_surprises(const std::string& path, JsonObject root, const Tokenizer& tokenizer) {
  for (const char* key : {"truncation", "padding"}) {
    if (member<JsonValue>(root, key))
      log_warning("{}: \"{}\" has no effect; documents are kept whole", path, key);
  }
  const std::string_view sample = "a b\n\xC3\xA9\xE4\xB8\xAD";
  if (tokenizer.decode(tokenizer.encode(sample)) != sample) {
    log_warning("{} loses text: spaces, line ends or letters outside ASCII do not decode as they were", path);
  }
}

}  // namespace

bool looks_like_json(std::string_view content) {
  const size_t first = content.find_first_not_of(" \t\r\n");
  return first != std::string_view::npos && content[first] == '{';
}

std::unique_ptr<Tokenizer> load_tokenizer_json(const std::string& path, std::string_view content) {
  const BosAndEos configured = configured_bos_and_eos(path);
  simdjson::dom::parser parser;
  JsonObject root;
  simdjson::error_code error = parser.allocate(content.size(), kDeepestNesting);
  if (error == simdjson::SUCCESS) error = parser.parse(content.data(), content.size()).get(root);
  if (error != simdjson::SUCCESS) {
    refuse("{} is not valid JSON, so it is damaged or cut short: {}", path, simdjson::error_message(error));
  }
  try {
    std::unique_ptr<Tokenizer> tokenizer = read_tokenizer(root, configured);
    warn_of_surprises(path, root, *tokenizer);
    return tokenizer;
  } catch (const Refusal& refusal) {
    refuse("{}: {}", path, refusal.what());
  }
}

}  // namespace titan
