#include <filesystem>

#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/checkpoint/hf_export.h"
#include "torchtitan_cpp/cli/commands.h"

namespace titan {
namespace {

namespace fs = std::filesystem;

// The run's, unless a flag says otherwise.
JobConfig::Checkpoint export_options(const std::string& checkpoint, std::span<const std::string> flags) {
  std::vector<std::string> all = {fmt::format("--job.config_file={}/{}", checkpoint, kConfigFile),
                                  "--checkpoint.base_path="};
  all.insert(all.end(), flags.begin(), flags.end());
  const JobConfig config = load_job_config(all);
  for (const std::string& key : config.flag_keys) {
    if (key == "checkpoint.export_dtype" || key == "checkpoint.base_path" || key == "job.config_file")
      continue;
    if (key.starts_with("model."))
      refuse("{} cannot apply to an export, which takes the model and its tokenizer from the checkpoint",
             key);
    log_warning("{} has no effect on an export", key);
  }
  return config.checkpoint;
}

int run_export(const CommandLine& line, const DeviceOpener& /*open_device*/) {
  const bool adapter = line.is_on("--adapter");
  const std::string& from = line.operands()[0];
  const std::string& to = line.operands()[1];
  if (!is_checkpoint(from)) refuse("{} is not a checkpoint; name a folder such as checkpoint/step-500", from);
  if (fs::exists(to) && !(fs::is_directory(to) && fs::is_empty(to))) {
    refuse("{} exists; name a new or an empty folder", to);
  }
  Checkpoint checkpoint(from);
  checkpoint.verify();
  const JobConfig::Checkpoint options = export_options(from, line.job_flags());
  if (!adapter) verify_base(checkpoint, options.base_path);
  HfExport exported(std::move(checkpoint), to,
                    {.dtype = options.export_dtype, .adapter = adapter, .base_path = options.base_path});
  create_folder(to);
  try {
    exported.write_weights();
  } catch (const Error&) {
    exported.remove_weights();
    throw;
  }
  exported.finish();
  log_info("Exported {} to {}, in {}", from, to, options.export_dtype);
  return 0;
}

}  // namespace

Command export_command() {
  return {.name = "export",
          .operands = "STEP_DIR OUT_DIR",
          .summary = "Write a checkpoint as a Hugging Face model.",
          .details =
              "OUT_DIR must be new or empty. Of the options, checkpoint.export_dtype and "
              "checkpoint.base_path apply.",
          .example = "titan export outputs/checkpoint/step-500 my-model --checkpoint.export_dtype=bfloat16",
          .flags = {{"--adapter", "", "Write only the LoRA adapter, for PEFT, instead of merging it in."}},
          .takes_job_options = true,
          .run = run_export};
}

}  // namespace titan
