#include "torchtitan_cpp/cli/commands.h"

#include <algorithm>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/log.h"

namespace titan {
namespace {

constexpr const char* kUsage = R"(Usage: titan COMMAND [--section.option=value ...]

  train      Train a model. ./run_llama_train.sh runs this on NGPU ranks.
  eval       With MODEL: print its loss on training.dataset_path, or its accuracy on multiple-choice questions.
  plan       Show a job's memory and estimated speed on --ranks=N GPUs; with --search, find its best layouts.
  doctor     Check devices and collectives (--all: more cases), time a job's kernels (--kernels), or measure
             this hardware for the planner (--profile=FILE).
  report     With RUN... [--output=FILE.html]: draw the runs in these dump folders on one HTML page.
  config     Print the resolved config as TOML; with --needs, what a launcher must set up for the job.
  tokenize   Tokenize the data ahead of training. --show prints a few examples, with the counted tokens marked.
             --print gives the ids of all (with --labels, the labels too), and --list only the files.
             --verify also reads what is cached already, and replaces what is damaged.
  download   With REPO: fetch a model from the Hugging Face hub, or with --tokenizer only its tokenizer.
  generate   With FOLDER: continue a --prompt with a checkpoint or a Hugging Face model. It has its own --help.
  export     With STEP_DIR OUT_DIR: write a checkpoint as a Hugging Face model, or with --adapter for PEFT.
)";

int dispatch(Arguments arguments, const DeviceOpener& open_device) {
  if (!arguments.empty() && arguments.front() == "generate")
    return generate_command(arguments.subspan(1), open_device);
  if (asks_for_help(arguments)) {
    fmt::print("{}\n{}", kUsage, options_help());
    return 0;
  }
  if (arguments.empty()) refuse("name a command.\n{}", kUsage);
  const std::string& command = arguments.front();
  const Arguments rest = arguments.subspan(1);
  if (command == "train") return train_command(rest, open_device);
  if (command == "eval") return eval_command(rest, open_device);
  if (command == "plan") return plan_command(rest, open_device);
  if (command == "doctor") return doctor_command(rest, open_device);
  if (command == "report") return report_command(rest);
  if (command == "config") return config_command(rest);
  if (command == "tokenize") return tokenize_command(rest);
  if (command == "download") return download_command(rest);
  if (command == "export") return export_command(rest);
  refuse("there is no command \"{}\".\n{}", command, kUsage);
}

}  // namespace

bool asks_for_help(Arguments arguments) {
  return std::ranges::any_of(arguments,
                             [](const std::string& word) { return word == "--help" || word == "-h"; });
}

std::optional<std::string> take_flag(std::vector<std::string>& flags, std::string_view name) {
  std::optional<std::string> value;
  for (auto flag = flags.begin(); flag != flags.end();) {
    const size_t equals = flag->find('=');
    if (flag->substr(0, equals) != name) {
      ++flag;
      continue;
    }
    const bool follows = equals == std::string::npos && flag + 1 != flags.end() && !flag[1].starts_with("--");
    value = follows ? flag[1] : flag->substr(std::min(name.size() + 1, flag->size()));
    if (value->empty()) refuse("{} needs a value", name);
    flag = flags.erase(flag, flag + (follows ? 2 : 1));
  }
  return value;
}

int run_titan(Arguments arguments, const DeviceOpener& open_device) {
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
