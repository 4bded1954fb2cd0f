#include "torchtitan_cpp/data/chat_template.h"

#include <filesystem>

#include "torchtitan_cpp/base/checksum.h"
#include "torchtitan_cpp/base/json.h"
#include "torchtitan_cpp/tokenizers/tokenizer_config.h"

namespace titan {
namespace {

constexpr std::string_view kRenderingScript =
#include "embedded/chat_template.py.txt"
    ;

constexpr int kMostRenderingSeconds = 10;

void take_token_names(const Json& config, ChatTemplate& found) {
  for (const auto& [key, value] : config.items()) {
    const Json name = value.is_object() ? value.value("content", Json()) : value;
    if (key.ends_with("_token") && name.is_string()) found.tokens[key] = name;
  }
}

void take_sources(const Json& given, ChatTemplate& found) {
  if (given.is_string()) found.sources["default"] = given;
  for (const Json& named : given.is_array() ? given : Json::array()) {
    if (named.contains("name") && named.contains("template") && named["name"].is_string() &&
        named["template"].is_string())
      found.sources[named["name"]] = named["template"];
  }
}

Json ask(HelperProcess& helper, std::string request) {
  request += '\n';
  const std::optional<std::string> line = helper.write(request, true) ? helper.read_line() : std::nullopt;
  if (!line)
    refuse("the chat template ran for more than {} seconds, or ran out of memory", kMostRenderingSeconds);
  const Json reply = Json::parse(*line, nullptr, false);
  if (!reply.is_object()) refuse("the chat template wrote text that is not Unicode");
  if (reply.contains("error")) refuse("{:.500}", reply["error"].get<std::string>());
  return reply;
}

std::unique_ptr<HelperProcess> start_renderer() {
  const std::vector<std::string> command = python_command(kRenderingScript);
  std::unique_ptr<HelperProcess> helper;
  try {
    helper = std::make_unique<HelperProcess>(command);
  } catch (const Refusal&) {
    helper.reset();
  }
  if (helper && helper->read_line()) return helper;
  refuse(
      "chat templates need Python with Jinja2 3.1.6 or later, and {} is not that. Run "
      "scripts/enable_python.sh "
      "jinja2 in the source tree, or name another interpreter in TITAN_PYTHON",
      command.front());
}

}  // namespace

std::string ChatTemplate::digest() const { return checksum_of(format_json({sources, tokens})); }

ChatTemplate find_chat_template(const std::map<std::string, std::string>& files, const Tokenizer& tokenizer) {
  ChatTemplate found;
  for (const auto& [key, id] :
       {std::pair("bos_token", tokenizer.bos()), std::pair("eos_token", tokenizer.eos())}) {
    if (tokenizer.special_tokens().contains(id)) found.tokens[key] = tokenizer.special_tokens().at(id);
  }
  for (const char* name : {"special_tokens_map.json", kTokenizerConfigFile}) {
    if (!files.contains(name)) continue;
    const Json config = parse_json_object(files.at(name), name);
    if (config.contains("bos_token") && config["bos_token"].is_null()) found.tokens.erase("bos_token");
    take_token_names(config, found);
    if (!files.contains(kChatTemplateFile)) take_sources(config.value("chat_template", Json()), found);
  }
  for (const auto& [name, content] : files) {
    if (!name.ends_with(".jinja")) continue;
    const std::string key =
        name == kChatTemplateFile ? "default" : std::filesystem::path(name).stem().string();
    found.sources[key] = decode_text(content, name);
  }
  return found;
}

std::unique_ptr<HelperProcess> ChatRenderer::take_helper() {
  if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
    std::unique_ptr<HelperProcess> helper = std::move(idle_.back());
    idle_.pop_back();
    return helper;
  }
  std::unique_ptr<HelperProcess> helper = start_renderer();
  Json setup = {{"templates", template_.sources},
                {"tokens", template_.tokens},
                {"markers", Json::array()},
                {"seconds", kMostRenderingSeconds}};
  for (const auto& [id, name] : tokenizer_.special_tokens()) setup["markers"].push_back(name);
  ask(*helper, format_json(setup, -1));
  return helper;
}

RenderedChat ChatRenderer::render(const std::string& request) {
  if (template_.sources.empty()) {
    refuse(
        "a conversation needs a chat template, and the tokenizer has no chat_template; name a Jinja file in "
        "model.chat_template");
  }
  std::unique_ptr<HelperProcess> helper = take_helper();
  const Json reply = ask(*helper, request);
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(helper));
  return {reply.at("text"), reply.value("spans", Json::array()), reply.value("ending", "")};
}

}  // namespace titan
