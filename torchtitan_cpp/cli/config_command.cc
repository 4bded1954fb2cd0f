#include <algorithm>
#include <set>

#include "torchtitan_cpp/cli/commands.h"
#include "torchtitan_cpp/data/dataset.h"
#include "torchtitan_cpp/models/family.h"
#include "torchtitan_cpp/train/fine_tuning.h"

namespace titan {
namespace {

// What the launchers set up for a job. Any fault of the job is left for the job to report.
std::set<std::string_view> needs_of(JobConfig config) {
  std::set<std::string_view> needs;
  JobData data;
  try {
    data = find_job_data(config);
  } catch (const Refusal&) {
    data = {};
  }
  for (const ValidationSet& set : data.held_out) data.corpora.push_back(set.data);
  for (const Dataset& corpus : data.corpora) {
    if (corpus.has_examples() && !corpus.is_ids()) needs.insert("jinja2");
    for (const DataFile& file : corpus.files) {
      if (file.format == DataFormat::kParquet || file.format == DataFormat::kArrow) needs.insert("parquet");
    }
  }
  if (config.metrics.enable_wandb) needs.insert("wandb");
  if (is_fine_tuning(config)) needs.insert("fine-tuning");
  return needs;
}

int run_config(const CommandLine& line, const DeviceOpener& /*open_device*/) {
  const JobConfig config = load_job_config(line.job_flags());
  if (line.is_on("--needs")) {
    for (const std::string_view need : needs_of(config)) fmt::print("{}\n", need);
    return 0;
  }
  if (config.model.config_path.empty() && config.checkpoint.initial_load_path.empty())
    refuse_unknown_series(config.model.name);
  fmt::print("{}", to_toml(config));
  return 0;
}

}  // namespace

Command config_command() {
  return {
      .name = "config",
      .summary = "Print a job's options as TOML, after the file and the flags are applied.",
      .details = "The result loads back unchanged.",
      .example = "titan config --job.config_file=train_configs/llama3_8b.toml --optimizer.lr=1e-4",
      .flags = {{"--needs", "", "Print instead what a launcher must set up for the job, such as parquet."}},
      .takes_job_options = true,
      .run = run_config};
}

}  // namespace titan
