#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/base/places.h"
#include "torchtitan_cpp/cli/commands.h"
#include "torchtitan_cpp/hub/model_repository.h"
#include "torchtitan_cpp/models/hf_config.h"

namespace titan {
namespace {

constexpr const char* kDownloadUsage =
    "usage: titan download REPO [--tokenizer] [--to=FOLDER] [--revision=REVISION]";

struct DownloadOptions {
  ModelRepository::Options repository;
  bool only_tokenizer = false;
};

DownloadOptions parse_download_options(Arguments arguments) {
  DownloadOptions options;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string& word = arguments[i];
    const std::string flag = word.substr(0, word.find('='));
    if (word == "--tokenizer") {
      options.only_tokenizer = true;
    } else if (flag == "--to" || flag == "--revision") {
      std::string value = flag == word ? "" : word.substr(flag.size() + 1);
      if (flag == word && i + 1 < arguments.size() && !arguments[i + 1].starts_with("--"))
        value = arguments[++i];
      if (value.empty()) refuse("{} needs a value; {}", flag, kDownloadUsage);
      (flag == "--to" ? options.repository.folder : options.repository.revision) = value;
    } else if (word.starts_with('-') || !options.repository.name.empty()) {
      refuse("{} is not understood; {}", word, kDownloadUsage);
    } else {
      options.repository.name = word;
    }
  }
  if (options.repository.name.empty()) refuse("{}", kDownloadUsage);
  options.repository.folder = expand_home(options.repository.folder);
  return options;
}

}  // namespace

int download_command(Arguments arguments) {
  const DownloadOptions options = parse_download_options(arguments);
  ModelRepository repository(options.repository);
  if (!options.only_tokenizer) {
    repository.download_config();
    // Before the weights, which can take hours.
    read_hf_config(repository.folder(),
                   fmt::format("{} cannot be trained (--tokenizer downloads only its tokenizer)",
                               options.repository.name));
  }
  repository.download_tokenizer();
  if (options.only_tokenizer) {
    log_info("Use it with --model.tokenizer_path={}", repository.folder());
  } else {
    repository.download_weights();
    log_info("Use it with --checkpoint.initial_load_path={}", repository.folder());
  }
  fmt::print("{}\n", repository.folder());
  return 0;
}

}  // namespace titan
