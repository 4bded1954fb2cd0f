#include <fmt/ranges.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <optional>
#include <set>

#include "torchtitan_cpp/base/json.h"
#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/base/paths.h"
#include "torchtitan_cpp/base/stopwatch.h"
#include "torchtitan_cpp/cli/commands.h"
#include "torchtitan_cpp/data/json_record.h"
#include "torchtitan_cpp/generate/decoder.h"
#include "torchtitan_cpp/generate/sampler.h"
#include "torchtitan_cpp/train/weights.h"

namespace titan {
namespace {

struct GenerateRequest {
  std::string folder;
  std::string prompt;
  bool chat = false;
  std::optional<std::string> system;
  std::string base;
  int64_t max_tokens = 0;
  SamplingOptions sampling;
  std::optional<bool> bos;
  bool print_ids = false;
  std::optional<std::string> tokenizer;
  std::string dtype;
  std::string device;
};

GenerateRequest read_generate_request(const CommandLine& line) {
  GenerateRequest request{.folder = line.operands()[0],
                          .prompt = line.text("--prompt").value_or(""),
                          .chat = line.is_on("--chat"),
                          .system = line.text("--system"),
                          .base = expand_home(line.text("--base").value_or("")),
                          .max_tokens = line.number<int64_t>("--max_tokens", 1, 1'000'000).value_or(128),
                          .print_ids = line.is_on("--print_ids"),
                          .dtype = line.one_of("--dtype", {"float32", "bfloat16"}),
                          .device = line.one_of("--device", {"auto", "cuda", "cpu"})};
  SamplingOptions& sampling = request.sampling;
  sampling.temperature = line.number<double>("--temperature", 0, 1000).value_or(sampling.temperature);
  sampling.top_k = line.number<int32_t>("--top_k", 0, INT32_MAX).value_or(sampling.top_k);
  sampling.top_p = line.number<double>("--top_p", 0, 1).value_or(sampling.top_p);
  sampling.seed = line.number<uint64_t>("--seed", 0, UINT64_MAX).value_or(sampling.seed);
  if (line.has("--bos")) request.bos = line.is_on("--bos");
  if (const auto tokenizer = line.text("--tokenizer")) request.tokenizer = expand_home(*tokenizer);
  if (request.chat && (request.prompt.empty() || request.bos))
    refuse("--chat needs a --prompt, and leaves BOS to the template");
  if (request.system && !request.chat) refuse("--system needs --chat");
  if (!is_valid_utf8(request.prompt + request.system.value_or("")))
    refuse("--prompt or --system is not UTF-8");
  return request;
}

JobModel model_for(const GenerateRequest& request, const std::string& folder) {
  std::error_code ignored;
  if (!is_checkpoint(folder) && !std::filesystem::exists(folder + "/config.json", ignored)) {
    refuse(
        "{} is neither a checkpoint, such as checkpoint/step-500, nor a Hugging Face folder with a "
        "config.json",
        folder);
  }
  SavedModel saved = describe_saved_model(folder, "the model");
  if (!saved.tokenizer_path && !request.tokenizer)
    refuse("{} has no tokenizer; give the model's own as --tokenizer", folder);
  JobConfig config;
  config.checkpoint.allow_changes = {"tokenizer"};
  if (request.tokenizer) {
    config.model.tokenizer_path = locate_model(*request.tokenizer, ModelPart::kTokenizer, "--tokenizer");
    const int64_t tokens = load_tokenizer(config.model.tokenizer_path, "--tokenizer")->vocab_size();
    if (const int64_t rows = saved.args.value_or(ModelArgs()).vocab_size; tokens > rows)
      refuse("the tokenizer has {} tokens but the model only {}; give the model's own as --tokenizer", tokens,
             rows);
    if (request.tokenizer->empty()) saved.tokenizer_path.reset();
  }
  return resolve_job_model(config, {std::move(saved)});
}

std::vector<int32_t> encode_prompt(const GenerateRequest& request, const JobModel& model) {
  const Tokenizer& tokenizer = *model.tokenizer;
  TextRules rules = model.rules;
  rules.adds_bos = request.bos.value_or(rules.adds_bos);
  if (rules.adds_bos && tokenizer.bos() == kNoToken) refuse("--bos: the tokenizer has no BOS");
  std::vector<int32_t> ids = encode_start(tokenizer, rules, request.prompt);
  if (ids.empty() && request.bos) refuse("with --bos=false there is nothing to continue; give a --prompt");
  if (ids.empty()) ids.push_back(tokenizer.eos());  // in training, a document follows it
  return ids;
}

// Adds to `stops` the marker with which the template ends an answer, which a base model's configs do not
// list.
std::vector<int32_t> encode_chat(const GenerateRequest& request, const JobModel& model,
                                 std::set<int32_t>& stops) {
  if (model.chat_template.sources.empty()) refuse("--chat: {} has no chat_template", request.folder);
  Json messages = Json::array();
  if (request.system) messages.push_back({{"role", "system"}, {"content", *request.system}});
  messages.push_back({{"role", "user"}, {"content", request.prompt}});
  const Tokenizer& tokenizer = *model.tokenizer;
  const RenderedChat chat = ChatRenderer(model.chat_template, tokenizer)
                                .render(format_json({{"messages", messages}, {"prompts", true}}, -1));
  const std::vector<int32_t> markers = all_markers(tokenizer);
  const std::vector<int32_t> ending = tokenizer.encode_marked(chat.ending, markers);
  if (const auto marker = std::ranges::find_first_of(ending, markers); marker != ending.end())
    stops.insert(*marker);
  std::vector<int32_t> ids = tokenizer.encode_marked(chat.text, markers);
  if (ids.empty()) refuse("--chat: the chat template writes nothing for this prompt");
  return ids;
}

// Prints the text of a growing sequence, as soon as each part is certain.
class TextPrinter {
 public:
  // It leaves out the first `hidden` tokens.
  TextPrinter(const Tokenizer& tokenizer, size_t hidden) : tokenizer_(tokenizer), hidden_(hidden) {}

  void print(std::span<const int32_t> ids, bool is_whole = false) {
    constexpr std::string_view kReplacement = "\xEF\xBF\xBD";  // may stand for a character that is half there
    std::string text = tokenizer_.decode(ids.subspan(hidden_));
    while (!is_whole && text.ends_with(kReplacement)) text.resize(text.size() - kReplacement.size());
    if (is_whole) text += '\n';
    if (text.size() <= printed_) return;
    std::fwrite(&text[printed_], 1, text.size() - printed_, stdout);
    if (std::fflush(stdout) != 0) fail("cannot write to the standard output");
    printed_ = text.size();
  }

 private:
  const Tokenizer& tokenizer_;
  size_t hidden_;
  size_t printed_ = 0;
};

void generate(const GenerateRequest& request, const JobModel& model, std::vector<int32_t> ids,
              const std::set<int32_t>& stops, Decoder& decoder) {
  const Tokenizer& tokenizer = *model.tokenizer;
  const int64_t prompt_tokens = std::ssize(ids);
  Sampler sampler(request.sampling);
  TextPrinter printer(tokenizer, request.chat ? ids.size() : 0);
  if (!request.print_ids) printer.print(ids);

  const Stopwatch clock;
  std::vector<float> logits = decoder.extend(ids);
  const double prompt_seconds = clock.seconds();
  while (true) {
    logits.resize(tokenizer.vocab_size());  // the model may have ids that stand for nothing
    ids.push_back(sampler.choose(logits));
    if (stops.contains(ids.back()) || std::ssize(ids) == prompt_tokens + request.max_tokens) break;
    if (!request.print_ids) printer.print(ids);
    logits = decoder.extend(std::span(ids).last(1));
  }
  const std::span<const int32_t> added = std::span(ids).subspan(prompt_tokens);
  if (request.print_ids) {
    fmt::print("[{}]\n", fmt::join(added, ", "));
  } else {
    printer.print(std::span(ids).first(ids.size() - stops.count(ids.back())), true);
  }
  log_info("Read {} tokens in {:.2f} s; wrote {} at {:.1f} a second, up to {}", format_count(prompt_tokens),
           prompt_seconds, format_count(std::ssize(added)),
           static_cast<double>(added.size() - 1) / (clock.seconds() - prompt_seconds),
           stops.contains(ids.back()) ? "the end of a document" : "--max_tokens");
}

int run_generate(const CommandLine& line, const DeviceOpener& open_device) {
  const GenerateRequest request = read_generate_request(line);
  const std::string folder = locate_model(request.folder, ModelPart::kAll, "the model");
  const JobModel model = model_for(request, folder);
  std::set<int32_t> stops = stop_ids(model.source_files);
  stops.insert(model.tokenizer->eos());
  const std::vector<int32_t> prompt =
      request.chat ? encode_chat(request, model, stops) : encode_prompt(request, model);
  const int64_t length = std::ssize(prompt) + request.max_tokens;
  // The last token is written, but never read.
  if (const int64_t most = model.args.max_positions; most > 0 && length - 1 > most) {
    refuse("the model has {} positions, of which the prompt takes {}; {}", most, prompt.size(),
           std::ssize(prompt) > most
               ? "shorten it"
               : fmt::format("set --max_tokens to {} or less", most + 1 - std::ssize(prompt)));
  }
  if (model.longest_seq_len > 0 && length > model.longest_seq_len + 1 &&
      !model.source_files.contains(kModelConfigFile)) {
    log_warning("The model was trained on sequences of {} tokens, and may write poorly beyond them",
                model.longest_seq_len);
  }

  const DecoderPlan plan(model.args, dtype_named(request.dtype), length);
  const std::unique_ptr<Device> device = open_device(request.device, {});
  if (is_checkpoint(folder)) {
    const Checkpoint checkpoint(folder);
    checkpoint.verify();
    verify_base(checkpoint, request.base);
  }
  Decoder decoder(plan, *device, saved_weights(folder, model.args, request.base));
  log_info("Model: {} parameters in {}, on {}", format_count(plan.model().parameter_count()), request.dtype,
           device->info().name);
  generate(request, model, prompt, stops, decoder);
  return 0;
}

}  // namespace

Command generate_command() {
  return {
      .name = "generate",
      .operands = "MODEL",
      .summary = "Continue a prompt with a model.",
      .details = "MODEL is a checkpoint, a Hugging Face folder or a hub id.",
      .example = "titan generate outputs/checkpoint/step-500 --prompt=\"Once upon a time\" --temperature=0.8",
      .flags = {{"--prompt", "TEXT", "The text to continue; by default none."},
                {"--chat", "", "The prompt is a user's message. Only the answer is printed."},
                {"--system", "TEXT", "With --chat, a system message."},
                {"--max_tokens", "128",
                 "The most tokens to add. Any of the model's stop ids ends it sooner."},
                {"--temperature", "1", "Divides the logits. 0 always takes the likeliest token."},
                {"--top_k", "0", "Samples among this many of the likeliest tokens. 0 is all."},
                {"--top_p", "1", "Then among the fewest that have this share of the probability."},
                {"--seed", "0", "The same seed gives the same text."},
                {"--bos", "", "Begin with BOS, or with =false do not. By default, as in training."},
                {"--print_ids", "", "Print the new tokens as a JSON array of ids, instead of the text."},
                {"--tokenizer", "PATH", "Instead of the model's own. Empty: the built-in byte tokenizer."},
                {"--base", "MODEL", "Where the base model of a checkpoint with frozen weights now is."},
                {"--dtype", "float32", "Or bfloat16, which halves the weights' memory."},
                {"--device", "auto", "Or cuda, or cpu."}},
      .run = run_generate};
}

}  // namespace titan
