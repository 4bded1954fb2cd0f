#include <filesystem>

#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/checkpoint/hf_export.h"
#include "torchtitan_cpp/cli/commands.h"

namespace titan {
namespace {

namespace fs = std::filesystem;

// The run's, unless a flag says otherwise.
std::string export_dtype(const std::string& checkpoint, Arguments flags) {
  std::vector<std::string> all = {fmt::format("--job.config_file={}/{}", checkpoint, kConfigFile)};
  all.insert(all.end(), flags.begin(), flags.end());
  const JobConfig config = load_job_config(all);
  for (const std::string& key : config.flag_keys) {
    if (key == "checkpoint.export_dtype" || key == "job.config_file") continue;
    if (key.starts_with("model."))
      refuse("{} cannot apply to an export, which takes the model and its tokenizer from the checkpoint",
             key);
    log_warning("{} has no effect on an export", key);
  }
  return config.checkpoint.export_dtype;
}

}  // namespace

int export_command(Arguments arguments) {
  if (arguments.size() < 2 || arguments[0].starts_with("--") || arguments[1].starts_with("--")) {
    refuse("usage: titan export STEP_DIR OUT_DIR [--checkpoint.export_dtype=TYPE]");
  }
  const std::string& from = arguments[0];
  const std::string& to = arguments[1];
  if (!is_checkpoint(from)) refuse("{} is not a checkpoint; name a folder such as checkpoint/step-500", from);
  if (fs::exists(to) && !(fs::is_directory(to) && fs::is_empty(to))) {
    refuse("{} exists; name a new or an empty folder", to);
  }
  Checkpoint checkpoint(from);
  checkpoint.verify();
  const std::string dtype = export_dtype(from, arguments.subspan(2));
  HfExport exported(std::move(checkpoint), to, {.dtype = dtype});
  create_folder(to);
  try {
    exported.write_weights();
  } catch (const Error&) {
    exported.remove_weights();
    throw;
  }
  exported.finish();
  log_info("Exported {} to {}, in {}", from, to, dtype);
  return 0;
}

}  // namespace titan
