#include "torchtitan_cpp/data/example_encoder.h"

#include <algorithm>

#include "torchtitan_cpp/base/sample.h"
#include "torchtitan_cpp/data/rows.h"

namespace titan {
namespace {

using Value = Row::Value;

constexpr int kIgnoredLabel = -100;

Value message_of(const char* role, const Value& content) { return {{"role", role}, {"content", content}}; }

std::string chat_request(const Row& row, Value messages) {
  const bool has_system = !messages.empty() && messages[0].is_object() &&
                          messages[0].value("role", messages[0].value("from", Value())) == "system";
  if (const std::string system = row.string("system"); !system.empty() && !has_system)
    messages.insert(messages.begin(), message_of("system", system));
  Value request = {{"messages", std::move(messages)}, {"prompts", false}, {"tools", row.list("tools")}};
  if (row.at("chat_template_kwargs").is_object()) request["variables"] = row.at("chat_template_kwargs");
  return request.dump();
}

// TRL's form, in which the prompt and the completion are lists of messages. Only the second counts.
Value joined_messages(const Row& row) {
  Value messages = row.list("prompt");
  for (Value& message : messages) {
    if (message.is_object()) message["weight"] = 0;
  }
  for (const Value& message : row.list("completion")) messages.push_back(message);
  return messages;
}

// A place in a text that was encoded whole. A token that lies across an edge of an answer counts.
struct Edge {
  size_t tokens_before = 0;
  bool is_in_token = false;
};

// `start` has the ids of the text up to there, whose last few may be others.
Edge edge_in(std::span<const int32_t> whole, std::span<const int32_t> start, const Tokenizer& tokenizer) {
  const size_t shared = std::ranges::mismatch(whole, start).in1 - whole.begin();
  const size_t rest = tokenizer.decode(start.subspan(shared)).size();
  size_t end = shared;
  size_t covered = 0;
  while (covered < rest && end < whole.size())
    covered = tokenizer.decode(whole.subspan(shared, ++end - shared)).size();
  return covered > rest ? Edge{end - 1, true} : Edge{end};
}

}  // namespace

ExampleEncoder::ExampleEncoder(const TokenOptions& options, const Tokenizer& tokenizer)
    : options_(options),
      tokenizer_(tokenizer),
      format_{options.text_field, options.dataset_format},
      rules_(options.rules),
      renderer_(options.chat_template, tokenizer) {
  rules_.markers = options.special_tokens ? all_markers(tokenizer) : std::vector<int32_t>();
  std::string sources;
  for (const auto& [name, source] : options.chat_template.sources) sources += source;
  chat_markers_ = options.special_tokens ? rules_.markers : markers_of_template(tokenizer, sources);
}

std::vector<int32_t> ExampleEncoder::encode(std::string_view record) {
  std::vector<int32_t> tokens = encode_row(Row(record, format_));
  if (!tokens.empty()) tokens.front() |= kBeginsDocument | kUncounted;
  if (std::ranges::none_of(tokens, is_counted)) tokens.clear();
  return tokens;
}

std::vector<int32_t> ExampleEncoder::encode_row(const Row& row) {
  const std::optional<RecordKind> kind = row.kind();
  if (!kind) return {};
  switch (*kind) {
    case RecordKind::kChat: {
      const Value messages = row.list(row.has("messages") ? "messages" : "conversations");
      return messages.empty() ? std::vector<int32_t>() : encode_chat(chat_request(row, messages));
    }
    case RecordKind::kCompletion:
      if (row.at("completion").is_array()) return encode_chat(chat_request(row, joined_messages(row)));
      return encode_exchange(row, row.string("prompt"), row.string("completion"));
    case RecordKind::kAlpaca: {
      const std::string input = row.string("input");
      return encode_exchange(row, row.string("instruction") + (input.empty() ? "" : "\n\n") + input,
                             row.string("output"));
    }
    case RecordKind::kTokenized:
      return encode_given(row);
    case RecordKind::kChoices:
      refuse("this is a multiple-choice record, which only `titan eval` reads");
    case RecordKind::kText:
      break;
  }
  std::vector<int32_t> tokens = encode_start(tokenizer_, options_.rules, row.text());
  tokens.push_back(tokenizer_.eos());
  return tokens;
}

std::vector<int32_t> ExampleEncoder::encode_chat(const std::string& request) {
  for (const int32_t id : options_.special_tokens ? std::vector<int32_t>() : chat_markers_) {
    const std::string& name = tokenizer_.special_tokens().at(id);
    if (request.find(name) != std::string::npos)
      refuse(
          "this conversation holds {}, which the chat template writes too, so training.special_tokens = "
          "false cannot apply",
          name);
  }
  const RenderedChat chat = renderer_.render(request);
  const auto encode_up_to = [&](size_t end) {
    return tokenizer_.encode_marked(std::string_view(chat.text).substr(0, end), chat_markers_);
  };
  const std::vector<int32_t> ids = encode_up_to(chat.text.size());
  std::vector<int32_t> tokens = ids;
  for (int32_t& token : tokens) token |= kUncounted;
  for (const auto& [begin, end] : chat.answers) {
    const Edge last =
        end == chat.text.size() ? Edge{ids.size()} : edge_in(ids, encode_up_to(end), tokenizer_);
    const size_t first = edge_in(ids, encode_up_to(begin), tokenizer_).tokens_before;
    for (size_t at = first; at < last.tokens_before + (last.is_in_token ? 1 : 0); ++at) tokens[at] = ids[at];
  }
  return tokens;
}

std::vector<int32_t> ExampleEncoder::encode_exchange(const Row& row, const std::string& question,
                                                     const std::string& answer) {
  if (answer.empty()) return {};
  Value messages = Value::array();
  for (const Value& pair : row.list("history")) {
    if (!pair.is_array() || pair.size() != 2)
      refuse("\"history\" must hold pairs of a question and its answer");
    messages.insert(messages.end(), {message_of("user", pair[0]), message_of("assistant", pair[1])});
  }
  if (!options_.chat_template.sources.empty() || !messages.empty() || !row.string("system").empty()) {
    messages.insert(messages.end(), {message_of("user", question), message_of("assistant", answer)});
    return encode_chat(chat_request(row, std::move(messages)));
  }
  std::vector<int32_t> tokens = encode_start(tokenizer_, rules_, question + answer);
  const size_t prompt = edge_in(tokens, encode_start(tokenizer_, rules_, question), tokenizer_).tokens_before;
  for (size_t at = 0; at < prompt; ++at) tokens[at] |= kUncounted;
  if (prompt == tokens.size() || tokens.back() != tokenizer_.eos()) tokens.push_back(tokenizer_.eos());
  return tokens;
}

std::vector<int32_t> ExampleEncoder::encode_given(const Row& row) const {
  const Value ids = row.list("input_ids");
  const auto column = [&](const char* field) {
    const Value values = row.list(field);
    if (row.has(field) && values.size() != ids.size())
      refuse("there are {} input_ids, but {} {}", ids.size(), values.size(), field);
    return values;
  };
  const auto is_off = [](const Value& mask, size_t at) {
    return !mask.empty() && (mask[at] == 0 || mask[at] == false);
  };
  const Value labels = column("labels");
  const Value attended = column("attention_mask");
  const Value completion = column("completion_mask");
  const Value assistant = column("assistant_masks");
  std::vector<int32_t> tokens;
  for (size_t at = 0; at < ids.size(); ++at) {
    if (is_off(attended, at)) continue;
    const Value& id = ids[at];
    if (!id.is_number_integer() || id < 0 || id >= options_.vocab_size)
      refuse("input_ids holds {:.40}, which is no id of a vocabulary of {}", id.dump(), options_.vocab_size);
    const bool is_ignored = !labels.empty() && labels[at] == kIgnoredLabel;
    if (!labels.empty() && !is_ignored && labels[at] != id) {
      refuse(
          "label {} is {:.40}, but its input is {}; as in transformers, labels are the inputs themselves, "
          "not shifted, or {}",
          at + 1, labels[at].dump(), id.dump(), kIgnoredLabel);
    }
    tokens.push_back(id.get<int32_t>() |
                     (is_ignored || is_off(completion, at) || is_off(assistant, at) ? kUncounted : 0));
  }
  return tokens;
}

}  // namespace titan
