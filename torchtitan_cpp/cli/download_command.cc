#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/base/paths.h"
#include "torchtitan_cpp/cli/commands.h"
#include "torchtitan_cpp/hub/model_repository.h"
#include "torchtitan_cpp/models/hf_config.h"

namespace titan {
namespace {

int run_download(const CommandLine& line, const DeviceOpener& /*open_device*/) {
  ModelRepository::Options options;
  options.name = line.operands()[0];
  options.folder = expand_home(line.nonempty_text("--to").value_or(options.folder));
  options.revision = line.nonempty_text("--revision").value_or(options.revision);
  const bool only_tokenizer = line.is_on("--tokenizer");
  ModelRepository repository(options);
  if (!only_tokenizer) {
    repository.download_config();
    // Before the weights, which can take hours.
    read_hf_config(
        repository.folder(),
        fmt::format("{} cannot be trained (--tokenizer downloads only its tokenizer)", options.name));
  }
  repository.download_tokenizer();
  if (only_tokenizer) {
    log_info("Use it with --model.tokenizer_path={}", repository.folder());
  } else {
    repository.download_weights();
    log_info("Use it with --checkpoint.initial_load_path={}", repository.folder());
  }
  fmt::print("{}\n", repository.folder());
  return 0;
}

}  // namespace

Command download_command() {
  return {.name = "download",
          .operands = "REPO",
          .summary = "Fetch a model from the Hugging Face hub.",
          .details =
              "It prints the folder. An interrupted download goes on where it stopped, and HF_TOKEN "
              "opens gated models.",
          .example = "titan download HuggingFaceTB/SmolLM2-135M",
          .flags = {{"--tokenizer", "", "Fetch only the tokenizer."},
                    {"--to", "FOLDER", "Where to put it, instead of the cache."},
                    {"--revision", "main", "A branch, a tag or a commit."}},
          .run = run_download};
}

}  // namespace titan
