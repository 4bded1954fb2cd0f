#include "torchtitan_cpp/cli/commands.h"

#include <algorithm>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/cli/help.h"

namespace titan {
namespace {

std::vector<Command> all_commands();

Command completion_command() {
  return {.name = "completion",
          .operands = "SHELL",
          .summary = "Print the script that completes titan's arguments in bash or zsh.",
          .example = "source <(titan completion bash)",
          .run = [](const CommandLine& line, const DeviceOpener&) {
            fmt::print("{}", completion_script(all_commands(), line.operands()[0]));
            return 0;
          }};
}

std::vector<Command> all_commands() {
  return {train_command(),  eval_command(),   generate_command(),  plan_command(),
          report_command(), export_command(), download_command(),  tokenize_command(),
          config_command(), doctor_command(), completion_command()};
}

// What the help is to be about, if the words ask for help: "help X", "--help X", "--help=X", or else the
// first word.
std::optional<std::string> help_topic(std::span<const std::string> words) {
  for (size_t i = 0; i < words.size(); ++i) {
    if (words[i].starts_with("--help=")) return words[i].substr(words[i].find('=') + 1);
    if (words[i] != "--help" && words[i] != "-h" && (i > 0 || words[i] != "help")) continue;
    if (i + 1 < words.size() && !words[i + 1].starts_with('-')) return words[i + 1];
    return i == 0 ? "" : words[0];
  }
  return std::nullopt;
}

int dispatch(std::span<const std::string> words, const DeviceOpener& open_device) {
  const std::vector<Command> commands = all_commands();
  if (words.empty()) refuse("name a command.\n{}", help_on(commands, ""));
  if (const std::optional<std::string> topic = help_topic(words)) {
    fmt::print("{}", help_on(commands, *topic));
    return 0;
  }
  if (words[0] == "--version") {
    fmt::print("titan {}\n", TITAN_VERSION);
    return 0;
  }
  const auto command = std::ranges::find(commands, words[0], &Command::name);
  if (command == commands.end()) refuse("there is no command \"{}\".\n{}", words[0], help_on(commands, ""));
  return command->run(CommandLine(*command, words.subspan(1)), open_device);
}

}  // namespace

int run_titan(std::span<const std::string> arguments, const DeviceOpener& open_device) {
  try {
    return dispatch(arguments, open_device);
  } catch (const Refusal& cause) {
    write_log(Severity::kError, cause.what());
    return kExitRefused;
  } catch (const std::exception& cause) {
    write_log(Severity::kError, cause.what());
    return kExitFailed;
  }
}

}  // namespace titan
