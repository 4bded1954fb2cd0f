#include "torchtitan_cpp/plan/forecast.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>
#include <memory>
#include <numeric>

#include "parallelisms/pipeline_split.h"
#include "torchtitan_cpp/backends/cpu/cpu_device.h"
#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/in_parallel.h"
#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/checkpoint/hub_models.h"
#include "torchtitan_cpp/checkpoint/saved_model.h"
#include "torchtitan_cpp/models/costs.h"
#include "torchtitan_cpp/tokenizers/tokenizer.h"
#include "torchtitan_cpp/train/fit_memory.h"
#include "torchtitan_cpp/train/job_log.h"
#include "torchtitan_cpp/train/verify_job.h"
#include "torchtitan_cpp/train/workspace.h"

namespace titan {
namespace {

using Plans = std::vector<std::unique_ptr<JobPlan>>;

struct ProgramRuns {
  const Program* program;
  int64_t times;
};

// A step after the first. Every rank's list has the same length.
std::vector<ProgramRuns> programs_of_a_step(const JobPlan& plan, bool roomy = false) {
  const int64_t rounds = plan.rounds();
  std::vector<ProgramRuns> runs = {{&plan.round_program(0, false, roomy), 1}, {&plan.update_program(), 1}};
  if (rounds > 1) runs.push_back({&plan.round_program(rounds - 1, false, roomy), 1});
  if (rounds > 2) runs.push_back({&plan.round_program(1, false, roomy), rounds - 2});
  return runs;
}

void count_work(const JobPlan& plan, RankForecast& rank) {
  const Catalog& catalog = plan.catalog();
  std::vector<int64_t> launches(catalog.entries().size());
  for (const auto& [program, times] : programs_of_a_step(plan)) {
    for (const Task& task : program->tasks) launches[task.entry] += times;
  }
  std::map<std::pair<Channel, CollectiveKind>, Flow> flows;
  for (size_t entry = 0; entry < launches.size(); ++entry) {
    const Work& work = catalog.entries()[entry].work;
    if (const auto* spec = std::get_if<KernelSpec>(&work)) {
      rank.flops += static_cast<double>(launches[entry]) * flops_of(*spec);
    } else if (const auto* copy = std::get_if<HostCopy>(&work)) {
      (copy->channel == Channel::kToHost ? rank.copied_to_host : rank.copied_to_device) +=
          launches[entry] * copy->bytes;
    } else if (launches[entry] > 0) {
      const auto& [channel, call] = std::get<Collective>(work);
      Flow& flow = flows.try_emplace({channel, call.kind}, Flow{channel, call.kind}).first->second;
      const bool is_exchange = call.kind == CollectiveKind::kExchange;
      flow.bytes += launches[entry] * input_bytes(call, catalog.ranks(channel));
      flow.calls +=
          launches[entry] * (is_exchange ? std::ranges::count(call.segments, true, &Segment::send) : 1);
    }
  }
  for (const auto& [key, flow] : flows) rank.traffic.push_back(flow);
}

std::string units_of(const JobPlan& plan) {
  const Pipeline& pipeline = plan.pipeline();
  std::string text;
  for (int stage = 0; stage < pipeline.schedule.stages(); ++stage) {
    if (pipeline.schedule.rank_of_stage[stage] != plan.mesh().pp_rank()) continue;
    text += (text.empty() ? "" : ", ") +
            describe_units(plan.model().args, pipeline.stage_starts[stage], pipeline.stage_starts[stage + 1]);
  }
  return text;
}

// Row programs are interpreted here, which needs a few kilobytes more than generated code does.
Workspace cpu_workspace_of(const JobPlan& plan, int ranks_per_node) {
  std::vector<KernelRequest> requests;
  for (const CatalogEntry& entry : plan.catalog().entries()) {
    if (const auto* spec = std::get_if<KernelSpec>(&entry.work)) requests.push_back({*spec, entry.name});
  }
  const auto device = cpu::create_device({.local_size = ranks_per_node});
  CompileReport report;
  int64_t bytes = 0;
  for (const auto& kernel : device->prepare(requests, {}, report))
    bytes = std::max(bytes, kernel->workspace_bytes());
  return {bytes};
}

RankForecast forecast_memory(const JobPlan& plan, const Cluster& cluster, int rank) {
  const Workspace workspace = cluster.is_cpu() ? cpu_workspace_of(plan, cluster.ranks_per_node)
                                               : cuda_workspace_of(plan, cluster.device());
  return {.rank = rank,
          .units = units_of(plan),
          .memory = memory_breakdown(plan, workspace.own_bytes),
          .library_bytes = workspace.library_bytes + communicator_bytes(plan) +
                           std::llround(cluster.hardware.reserved_bytes),
          .host_bytes = pinned_bytes(plan)};
}

// Empty if there is none.
std::string find_fault(const Plans& plans) {
  try {
    std::vector<Trace> traces(plans.size());
    in_parallel(plans.size(), [&](size_t index) {
      const JobPlan& plan = *plans[index];
      for (const Program& program : plan.programs()) verify_memory(program, plan.catalog(), plan.state());
      traces[index] = trace_of(plan);
    });
    verify_communication(traces);
    return "";
  } catch (const Error& fault) {
    return fault.what();
  }
}

// Each program is simulated from a common start, as if the ranks waited for each other between programs.
void estimate_time(const Plans& plans, Forecast& forecast, bool roomy) {
  Cluster cluster = forecast.cluster;
  if (forecast.config.float8.emulate && !cluster.is_cpu()) cluster.hardware.float8_flops = 0;
  const CostModel model(cluster, forecast.dims);
  std::vector<std::vector<Cost>> costs;
  for (const auto& plan : plans) costs.push_back(model.of(plan->catalog()));
  const std::vector<ProgramRuns> runs = programs_of_a_step(*plans.front(), roomy);
  std::vector<Timing> timings(runs.size());
  in_parallel(runs.size(), [&](size_t run) {
    std::vector<SimulatedRank> ranks;
    ranks.reserve(plans.size());
    for (int rank = 0; rank < std::ssize(plans); ++rank) {
      ranks.push_back({*programs_of_a_step(*plans[rank], roomy)[run].program, plans[rank]->catalog(),
                       costs[rank], model.processor_of(rank)});
    }
    timings[run] = simulate(ranks, !cluster.is_cpu());
  });
  for (size_t run = 0; run < runs.size(); ++run) {
    const auto times = static_cast<double>(runs[run].times);
    forecast.step_seconds += times * timings[run].seconds;
    for (size_t rank = 0; rank < plans.size(); ++rank)
      forecast.ranks[rank].time.add(timings[run].ranks[rank], times);
  }
}

}  // namespace

const RankForecast& Forecast::fullest() const {
  return *std::ranges::max_element(ranks, {}, &RankForecast::needed_bytes);
}

int64_t Forecast::peak_memory_bytes() const {
  int64_t bytes = 0;
  for (const RankForecast& rank : ranks) bytes = std::max(bytes, rank.memory.total());
  return bytes;
}

int64_t Forecast::host_memory_bytes() const {
  return std::ranges::max_element(ranks, {}, &RankForecast::host_bytes)->host_bytes;
}

int64_t Forecast::spare_host_bytes() const {
  return (cluster.is_cpu() ? std::max<int64_t>(spare_bytes(), 0) : cluster.device().pinnable_bytes) -
         host_memory_bytes();
}

double Forecast::tokens_per_second() const {
  return static_cast<double>(global_batch * config.training.seq_len) / step_seconds;
}

double Forecast::mfu() const {
  const double peak = cluster.hardware.peak_flops * cluster.ranks;
  return peak > 0 ? model_flops / step_seconds / peak : 0;
}

double Forecast::flops() const {
  double sum = 0;
  for (const RankForecast& rank : ranks) sum += rank.flops;
  return sum * cluster.ranks / dims.pp;
}

RankTime Forecast::mean_time() const {
  RankTime mean;
  for (const RankForecast& rank : ranks) mean.add(rank.time, 1.0 / dims.pp);
  return mean;
}

ModelArgs planned_model_args(JobConfig config) {
  config.model.config_path = locate_model(config.model.config_path, ModelPart::kConfig, "model.config_path");
  std::optional<ModelArgs> base;
  if (const std::string& path = config.checkpoint.initial_load_path;
      !path.empty() && config.model.config_path.empty()) {
    const char* option = "checkpoint.initial_load_path";
    const std::string folder = locate_model(path, ModelPart::kConfig, option);
    if (std::filesystem::exists(folder)) base = describe_saved_model(folder, option).args;
    if (!base) log_warning("{} does not give a shape here, so the plan is for model.flavor", path);
  }
  ModelArgs args = resolve_model_args(config, 0, base ? &*base : nullptr);
  if (base || (args.vocab_size > 0 && !config.set_by_dialect.contains("model.vocab_size"))) return args;
  std::unique_ptr<Tokenizer> tokenizer;
  try {
    tokenizer = load_tokenizer(
        locate_model(config.model.tokenizer_path, ModelPart::kTokenizer, "model.tokenizer_path"));
  } catch (const Refusal&) {
    tokenizer = load_tokenizer("");
    log_warning(
        "Cannot read the tokenizer {}, so the plan is for a vocabulary of {}; model.vocab_size gives another",
        config.model.tokenizer_path, std::max(args.vocab_size, tokenizer->vocab_size()));
  }
  return resolve_model_args(config, tokenizer->vocab_size());
}

Forecast forecast_job(const JobConfig& config, const ModelArgs& model, const Cluster& cluster,
                      ContextRanks context_ranks) {
  Forecast forecast{config, cluster, resolve_parallel_dims(config, model, cluster.ranks)};
  const ParallelDims& dims = forecast.dims;
  const int per_stage = context_ranks == ContextRanks::kAll ? dims.cp : 1;
  Plans plans(dims.pp);
  std::vector<std::vector<RankForecast>> planned(dims.pp, std::vector<RankForecast>(per_stage));
  const DeviceInfo device = cluster.device();
  fit_to_memory(config, model, dims, device.capability, [&](const JobConfig& tried) {
    std::vector<MemoryNeeds> needs(plans.size() * per_stage);
    for (auto& plan : plans) plan.reset();
    in_parallel(needs.size(), [&](size_t index) {
      const int stage = static_cast<int>(index) / per_stage;
      const int from_last = static_cast<int>(index) % per_stage;
      const int rank = stage * (cluster.ranks / dims.pp) + (dims.cp - 1 - from_last) * dims.tp;
      auto plan = std::make_unique<JobPlan>(tried, model, device, rank, cluster.ranks);
      needs[index] = memory_needs(*plan, device);
      planned[stage][from_last] = forecast_memory(*plan, cluster, rank);
      if (config.debug.dump_programs && plan->mesh().leads_stage()) dump_programs(*plan);
      if (from_last == 0) plans[stage] = std::move(plan);
    });
    return std::accumulate(needs.begin(), needs.end(), needs.front(), worst_of);
  });
  for (int stage = 0; stage < dims.pp; ++stage) {
    const RankForecast& fullest = *std::ranges::max_element(
        planned[stage], {}, [](const RankForecast& rank) { return rank.memory.total(); });
    count_work(*plans[stage], forecast.ranks.emplace_back(fullest));
  }
  const JobPlan& first = *plans.front();
  forecast.parameters = first.model().parameter_count();
  forecast.global_batch = first.global_batch();
  forecast.rounds = first.rounds();
  forecast.microbatches = first.pipeline().schedule.microbatches;
  forecast.stages = first.pipeline().schedule.stages();
  forecast.model_flops =
      flops_per_token(first.model()) * static_cast<double>(first.global_batch() * config.training.seq_len);
  forecast.config = first.config();
  forecast.recomputation = describe_recomputation(forecast.config, model.n_layers);
  forecast.kept = describe_kept(first);
  for (const auto& plan : plans) {
    if (!forecast.block_bytes) forecast.block_bytes = mean_bytes(*plan, UnitKind::kBlock);
    if (!forecast.head_bytes) forecast.head_bytes = mean_bytes(*plan, UnitKind::kHead);
  }
  forecast.notes = first.float8().notes();
  for (const std::string& note : first.pipeline().notes) {
    if (note.starts_with("no effect")) forecast.notes.push_back(note);
  }
  if (dims.ep > 1)
    forecast.notes.push_back("Experts: tokens reach them by " + describe(first.parallel().experts));
  forecast.fault = find_fault(plans);
  if (!forecast.fault.empty()) return forecast;
  if (first.parallel().experts.may_overflow() && cluster.why_no_estimate.empty()) {
    Forecast roomy = forecast;
    estimate_time(plans, roomy, true);
    forecast.notes.push_back(fmt::format(
        "Experts: the estimate is for an even load. A roomy step, after an overflow, takes at least {:.3g} s",
        roomy.step_seconds));
  }
  estimate_time(plans, forecast, false);
  return forecast;
}

std::string_view dimension_of(Channel channel) {
  constexpr std::array<std::string_view, kChannelCount> kNames = {
      "",      "dp_shard", "dp_shard", "dp_replicate", "tp",   "cp",  "pp",
      "world", "ep",       "dp_shard", "dp_shard",     "host", "host"};
  return kNames.at(static_cast<size_t>(channel));
}

std::string_view traffic_name(CollectiveKind kind) {
  return kind == CollectiveKind::kExchange ? "send" : name_of(kind);
}

}  // namespace titan
