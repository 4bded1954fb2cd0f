// A model's chat template, which Jinja2 renders in helper processes (chat_template.py).
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "torchtitan_cpp/base/helper_process.h"
#include "torchtitan_cpp/tokenizers/tokenizer.h"

namespace titan {

inline constexpr const char* kChatTemplateFile = "chat_template.jinja";

struct ChatTemplate {
  std::map<std::string, std::string> sources;  // "default", "tool_use"; empty if the model has none
  std::map<std::string, std::string> tokens;   // the variables that name special tokens, such as bos_token

  // Differs whenever a rendered text could.
  std::string digest() const;
};

// From the files beside a tokenizer, by their paths in its folder.
ChatTemplate find_chat_template(const std::map<std::string, std::string>& files, const Tokenizer& tokenizer);

struct RenderedChat {
  std::string text;
  std::vector<std::pair<size_t, size_t>> answers;  // the bytes of the assistant's turns that count
  std::string ending;                              // for a prompt: what will close the answer
};

// Safe to use from several threads, each of which then has a helper. Refusals give the reason, to which the
// caller adds the file and line.
class ChatRenderer {
 public:
  // Starts no process. The arguments outlive it.
  ChatRenderer(const ChatTemplate& chat_template, const Tokenizer& tokenizer)
      : template_(chat_template), tokenizer_(tokenizer) {}

  // `request` is a JSON object of `messages`, `prompts` (whether the generation prompt follows them), and
  // optionally `tools` and other `variables`.
  RenderedChat render(const std::string& request);

 private:
  std::unique_ptr<HelperProcess> take_helper();

  const ChatTemplate& template_;
  const Tokenizer& tokenizer_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<HelperProcess>> idle_;
};

}  // namespace titan
