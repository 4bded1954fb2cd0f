#include <algorithm>
#include <charconv>
#include <cstdio>
#include <cstdlib>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/files.h"
#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/cli/commands.h"
#include "torchtitan_cpp/plan/advice.h"
#include "torchtitan_cpp/plan/dry_run.h"
#include "torchtitan_cpp/plan/plan_json.h"
#include "torchtitan_cpp/plan/plan_text.h"

namespace titan {
namespace {

constexpr int kMostPlannedRanks = 1 << 20;
constexpr size_t kLayoutsShown = 8;

int parse_ranks(std::string_view source, std::string_view text) {
  int number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end() || number < 1 || number > kMostPlannedRanks)
    refuse("{} is \"{}\", but must be a whole number from 1 to {}", source, text, kMostPlannedRanks);
  return number;
}

int ranks_from_variable(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  return text == nullptr || *text == '\0' ? otherwise : parse_ranks(name, text);
}

void log_notes(const JobConfig& config) {
  for (const std::string& note : review_options(config)) log_warning("{}", note);
}

void show(const std::string& text) {
  fmt::print("{}", text);
  std::fflush(stdout);
}

void write_plan(const Forecast& forecast, const PlanExtras& extras) {
  const std::string& folder = forecast.config.job.dump_folder;
  create_folder(folder);
  write_file_atomically(folder + "/plan.json", to_json(forecast, extras));
  log_info("Wrote {}/plan.json", folder);
}

// Runs the fullest rank's step, unless this device is too small for it.
std::optional<int64_t> dry_run(const Forecast& forecast, const ModelArgs& model, Device& device) {
  const RankForecast& fullest = forecast.fullest();
  const DeviceInfo info = device.info();
  if (fullest.memory.total() > info.available_bytes) {
    show(fmt::format("\nNo step was run: {} has only {} free.\n", info.name,
                     format_bytes(info.available_bytes)));
    return std::nullopt;
  }
  const int64_t measured = measure_step_memory(
      JobPlan(forecast.config, model, info, fullest.rank, forecast.cluster.ranks), device);
  show(
      fmt::format("\nOne real step of rank {} on {}, without its peers\n  planned   {}\n  measured  {}, {}\n",
                  fullest.rank, info.name, format_bytes(fullest.memory.total()), format_bytes(measured),
                  info.kind == DeviceKind::kCpu ? "the growth of the resident size"
                                                : "with cuBLASLt's and cuDNN's memory but not NCCL's"));
  return measured;
}

int search_job(JobConfig config, int ranks, int ranks_per_node) {
  review_options(config);  // for its refusals; the notes depend on the layout
  if (config.memory_estimation.disable_fake_mode)
    refuse("memory_estimation.disable_fake_mode runs one layout; drop it or --search");
  const ModelArgs model = planned_model_args(config);
  config = with_settled_options(config, model);
  const Cluster cluster = resolve_cluster(config, ranks, ranks_per_node);
  if (!cluster.why_no_estimate.empty()) refuse("--search cannot rank layouts: {}", cluster.why_no_estimate);
  const SearchResult result = search_layouts(config, model, cluster, kLayoutsShown);
  if (result.layouts.empty()) refuse("{}", explain_no_layout(result, config, model, cluster));
  log_notes(result.layouts.front().forecast.config);
  show(describe(result));
  write_plan(result.layouts.front().forecast, {.layouts = result.layouts});
  return 0;
}

int run_plan(const CommandLine& line, const DeviceOpener& open_device) {
  const std::optional<std::string> given = line.nonempty_text("--ranks");
  const int ranks_per_node = ranks_from_variable("NGPU", 8);
  const int ranks = parse_ranks(
      given ? "--ranks" : "NGPU x NNODES",
      given ? *given : std::to_string(int64_t{ranks_per_node} * ranks_from_variable("NNODES", 1)));
  JobConfig config = load_job_config(line.job_flags());
  config.memory_estimation.enabled = true;
  return line.is_on("--search") ? search_job(config, ranks, ranks_per_node)
                                : plan_job(std::move(config), ranks, ranks_per_node, open_device);
}

}  // namespace

int plan_job(JobConfig config, int ranks, int ranks_per_node, const DeviceOpener& open_device) {
  log_notes(config);
  const ModelArgs model = planned_model_args(config);
  config = with_settled_options(config, model);
  std::unique_ptr<Device> device;
  if (config.memory_estimation.disable_fake_mode) {
    device = open_device(config.job.device, {.deterministic = config.debug.is_deterministic(),
                                             .emulate_float8 = config.float8.emulate});
    config.job.device = device->info().kind == DeviceKind::kCpu ? "cpu" : "cuda";
  }
  const bool is_this_gpu = device && config.job.device == "cuda" && config.memory_estimation.hardware.empty();
  const Forecast forecast = forecast_job(config, model,
                                         is_this_gpu ? cluster_of(device->info(), ranks, ranks_per_node)
                                                     : resolve_cluster(config, ranks, ranks_per_node));
  for (const std::string& note : forecast.notes) log_info("{}", note);
  show(describe(forecast));
  PlanExtras extras;
  if (device && forecast.fault.empty()) extras.measured_memory_bytes = dry_run(forecast, model, *device);
  write_plan(forecast, extras);
  return forecast.fault.empty() ? 0 : kExitFailed;
}

Command plan_command() {
  return {.name = "plan",
          .summary = "Show a job's memory and estimated speed, without a GPU.",
          .details = "It also writes plan.json into the dump folder.",
          .example = "titan plan --job.config_file=train_configs/llama3_8b.toml --ranks=16 --search",
          .flags = {{"--ranks", "N", "How many GPUs; by default NGPU x NNODES, which are 8 and 1."},
                    {"--search", "", "List the fastest layouts that fit."}},
          .takes_job_options = true,
          .run = run_plan};
}

void log_layout_that_fits(const JobConfig& config, const DeviceInfo& device, int ranks, int ranks_per_node) {
  configure_log(0, false);  // whatever LOG_RANK says, as for the error itself
  try {
    const ModelArgs model = planned_model_args(config);
    log_info("{}", suggest_layout(with_settled_options(config, model), model,
                                  cluster_of(device, ranks, ranks_per_node)));
  } catch (const std::exception& cause) {
    log_warning("No other layout could be planned: {}", cause.what());
  }
}

}  // namespace titan
