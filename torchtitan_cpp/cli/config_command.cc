#include <algorithm>
#include <set>

#include "torchtitan_cpp/cli/commands.h"
#include "torchtitan_cpp/models/family.h"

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

}  // namespace

int config_command(Arguments arguments) {
  std::vector<std::string> flags(arguments.begin(), arguments.end());
  const bool lists_needs = std::erase(flags, "--needs") > 0;
  const JobConfig config = load_job_config(flags);
  if (lists_needs) {
    for (const std::string_view need : needs_of(config)) fmt::print("{}\n", need);
    return 0;
  }
  if (config.model.config_path.empty() && config.checkpoint.initial_load_path.empty())
    refuse_unknown_series(config.model.name);
  fmt::print("{}", to_toml(config));
  return 0;
}

}  // namespace titan
