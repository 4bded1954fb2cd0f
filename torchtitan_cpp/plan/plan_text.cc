#include "torchtitan_cpp/plan/plan_text.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "parallelisms/parallelize_llama.h"
#include "torchtitan_cpp/base/numbers.h"

namespace titan {
namespace {

using Row = std::vector<std::string>;

// `alignment` has '<' or '>' for each column.
std::string tabulate(const std::vector<Row>& rows, std::string_view alignment) {
  std::vector<size_t> widths(alignment.size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths.at(i) = std::max(widths.at(i), row[i].size());
  }
  std::string text;
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - row[i].size(), ' ');
      text += "  " + (alignment[i] == '<' ? row[i] + padding : padding + row[i]);
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}{}", format_count(count), noun, count != 1 && noun.ends_with("ch") ? "e" : "",
                     count == 1 ? "" : "s");
}

std::string percent(double part, double whole = 1) { return fmt::format("{:.1f}%", 100 * part / whole); }

std::string duration(double seconds) {
  if (seconds < 1) return fmt::format("{:.1f} ms", 1e3 * seconds);
  if (seconds < 600) return fmt::format("{:.2f} s", seconds);
  if (seconds < 7200) return fmt::format("{:.0f} minutes", seconds / 60);
  return seconds < 48 * 3600 ? fmt::format("{:.1f} hours", seconds / 3600)
                             : fmt::format("{:.1f} days", seconds / 86400);
}

std::string rounded(double number) { return format_count(std::llround(number)); }

std::string job_heading(const Forecast& forecast) {
  const JobConfig::Model& model = forecast.config.model;
  const Cluster& cluster = forecast.cluster;
  return fmt::format("{} on {} x {}, in {}\n",
                     model.config_path.empty() ? model.name + " " + model.flavor : model.config_path,
                     format_count(cluster.ranks), cluster.hardware.name, counted(cluster.nodes(), "node"));
}

std::string techniques_of(const Forecast& forecast) {
  const JobConfig& config = forecast.config;
  std::string text = config.training.mixed_precision_param;
  if (config.float8.enable_float8_linear) text += " with float8 linears";
  text += is_compiled(config, forecast.dims) ? ", compiled" : ", eager";
  if (config.parallelism.enable_async_tensor_parallel && forecast.dims.tp > 1) text += ", async TP";
  return text;
}

std::string job_section(const Forecast& forecast) {
  const JobConfig& config = forecast.config;
  const JobConfig::Parallelism& parallelism = config.parallelism;
  std::vector<Row> rows = {
      {"Model", counted(forecast.parameters, "parameter")},
      {"Mesh", describe_mesh(forecast.dims)},
      {"Batch", fmt::format("{} of {} tokens = {} x {} data-parallel x {} accumulated",
                            counted(forecast.global_batch, "sequence"), format_count(config.training.seq_len),
                            config.training.batch_size, forecast.dims.dp(), forecast.rounds)}};
  if (forecast.dims.pp > 1) {
    const std::string& csv = parallelism.pipeline_parallel_schedule_csv;
    rows.push_back({"Pipeline", fmt::format("{}, {} stages, {} of {}",
                                            csv.empty() ? parallelism.pipeline_parallel_schedule : csv,
                                            forecast.stages, counted(forecast.microbatches, "microbatch"),
                                            config.training.batch_size / forecast.microbatches)});
  }
  rows.push_back(
      {"Compute", fmt::format("{}; recomputation: {}", techniques_of(forecast), forecast.recomputation)});
  if (!forecast.kept.empty()) rows.push_back({"Kept", forecast.kept + ", for a whole step"});
  rows.push_back({"FLOPs", fmt::format("{:.3e} executed in a step; {:.3e} as MFU counts them",
                                       forecast.flops(), forecast.model_flops)});
  rows.push_back({"Verifier", forecast.fault.empty() ? "passed: no races, matching collectives, no deadlock"
                                                     : "FAILED: " + forecast.fault});
  return job_heading(forecast) + tabulate(rows, "<<");
}

std::string memory_section(const Forecast& forecast) {
  const int64_t capacity = forecast.cluster.memory_per_rank();
  const bool is_small = forecast.fullest().needed_bytes() < int64_t{1} << 30;
  const auto size = [&](int64_t bytes) {
    return fmt::format("{:.2f}", static_cast<double>(bytes) / (is_small ? 1 << 20 : 1 << 30));
  };
  std::vector<Row> rows = {{"pp rank", "weights", "gradients", "optimizer", "gathered", "activations",
                            "workspace", "total", "libraries", "free"}};
  for (const RankForecast& rank : forecast.ranks) {
    Row& row = rows.emplace_back(1, std::to_string(rows.size() - 1));
    for (const int64_t bytes : rank.memory.bytes) row.push_back(size(bytes));
    row.insert(row.end(),
               {size(rank.memory.total()), size(rank.library_bytes), size(capacity - rank.needed_bytes())});
  }
  const int64_t spare = forecast.spare_bytes();
  const std::string verdict =
      spare >= 0
          ? fmt::format("Fits, with {} of {} to spare.", format_bytes(spare), format_bytes(capacity))
          : fmt::format(
                "DOES NOT FIT: {} more than the {} there is. Add --search for layouts and options that do.",
                format_bytes(-spare), format_bytes(capacity));
  return fmt::format("Memory of a rank, in {} (exact, but for the libraries' allowance)\n{}  {}\n",
                     is_small ? "MiB" : "GiB", tabulate(rows, ">>>>>>>>>>"), verdict);
}

std::string host_section(const Forecast& forecast) {
  if (forecast.host_memory_bytes() == 0) return "";
  const RankForecast& rank = *std::ranges::max_element(forecast.ranks, {}, &RankForecast::host_bytes);
  const int64_t spare = forecast.spare_host_bytes();
  return fmt::format(
      "\nOffloading\n  A rank pins {} of host memory, and in a step copies {} there and {} back.\n  {} {} {} "
      "the {} that it may take.\n",
      format_bytes(rank.host_bytes), format_bytes(rank.copied_to_host), format_bytes(rank.copied_to_device),
      spare >= 0 ? "Fits:" : "DOES NOT FIT:", format_bytes(std::abs(spare)),
      spare >= 0 ? "less than" : "more than", format_bytes(rank.host_bytes + spare));
}

std::string traffic_section(const Forecast& forecast) {
  std::map<std::pair<Channel, CollectiveKind>, Flow> most;
  for (const RankForecast& rank : forecast.ranks) {
    for (const Flow& flow : rank.traffic) {
      Flow& known = most[{flow.channel, flow.kind}];
      if (flow.bytes >= known.bytes) known = flow;
    }
  }
  if (most.empty()) return "";
  const ChannelSizes sizes = DeviceMesh(forecast.cluster.hardware.kind, forecast.dims, 0).channel_sizes();
  std::vector<Row> rows = {{"dimension", "ranks", "collective", "calls", "bytes"}};
  for (const auto& [key, flow] : most) {
    rows.push_back(
        {std::string(dimension_of(flow.channel)), format_count(sizes.at(static_cast<size_t>(flow.channel))),
         std::string(traffic_name(flow.kind)), format_count(flow.calls), format_bytes(flow.bytes)});
  }
  return "\nCommunication in a step (what the busiest rank passes in)\n" + tabulate(rows, "<><>>");
}

std::string bytes_section(const Forecast& forecast) {
  std::vector<Row> rows = {{"", "outside matmuls and attention", "in kernels", "in all"}};
  for (const auto& [name, bytes] :
       {std::pair{"a block", forecast.block_bytes}, {"the head", forecast.head_bytes}}) {
    if (bytes)
      rows.push_back({name, rounded(bytes->other / 1e6), format_count(bytes->other_kernels),
                      rounded(bytes->total / 1e6)});
  }
  return "\nMB that kernels read and write for a microbatch, forward and backward\n" + tabulate(rows, "<>>>");
}

// Leaves out what would round to nothing.
std::string exposed_by_dimension(const RankTime& time, double seconds) {
  std::map<std::string_view, double> exposed;
  for (int channel = 0; channel < kChannelCount; ++channel)
    exposed[dimension_of(static_cast<Channel>(channel))] += time.exposed.at(channel);
  Row parts;
  for (const auto& [dimension, part] : exposed) {
    if (part >= 0.0005 * seconds) parts.push_back(fmt::format("{} {}", dimension, percent(part, seconds)));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string time_section(const Forecast& forecast) {
  if (!forecast.fault.empty()) return "";
  if (!forecast.has_estimate())
    return fmt::format("\nNo time is estimated: {}.\n", forecast.cluster.why_no_estimate);
  const double seconds = forecast.step_seconds;
  const RankTime time = forecast.mean_time();
  const auto part = [&](const char* name, double spent, const std::string& remark) {
    return Row{name, duration(spent), percent(spent, seconds), remark};
  };
  std::vector<Row> rows = {part("compute", time.compute, "")};
  if (forecast.cluster.ranks > 1 || forecast.host_memory_bytes() > 0) {
    rows.push_back(part("contention", time.contention, "kernels slowed by what runs beside them"));
    rows.push_back(part("exposed communication", time.all_exposed(), exposed_by_dimension(time, seconds)));
  }
  if (forecast.dims.pp > 1) rows.push_back(part("pipeline bubble", time.bubble, ""));
  rows.push_back(part("step", seconds, ""));

  const int64_t steps = forecast.config.training.steps;
  const double run_seconds = seconds * static_cast<double>(steps);
  const int ranks = forecast.cluster.ranks;
  const std::string& source = forecast.cluster.hardware.source;
  return fmt::format(
      "\nTime (an ESTIMATE, from simulating the streams)\n{}  {} tokens/s, {} per rank{}\n  {} would take "
      "{}{}\n{}",
      tabulate(rows, "<>><"), rounded(forecast.tokens_per_second()),
      rounded(forecast.tokens_per_second() / ranks),
      forecast.mfu() > 0 ? "; MFU " + percent(forecast.mfu()) : "", counted(steps, "step"),
      duration(run_seconds),
      forecast.cluster.is_cpu()
          ? ""
          : fmt::format(", or {} GPU-hours", rounded(std::ceil(run_seconds * ranks / 3600))),
      source.empty() ? "" : fmt::format("  Rates: {}\n", source));
}

}  // namespace

std::string describe_mesh(const ParallelDims& dims) {
  Row parts;
  for (const auto& [name, degree] : {std::pair{"pp", dims.pp},
                                     {"dp_replicate", dims.dp_replicate},
                                     {"dp_shard", dims.dp_shard},
                                     {"cp", dims.cp},
                                     {"tp", dims.tp},
                                     {"ep", dims.ep}}) {
    if (degree > 1) parts.push_back(fmt::format("{}={}", name, degree));
  }
  return parts.empty() ? "one rank" : fmt::format("{}", fmt::join(parts, " "));
}

std::string describe(const Forecast& forecast) {
  return job_section(forecast) + "\n" + memory_section(forecast) + host_section(forecast) +
         traffic_section(forecast) + bytes_section(forecast) + time_section(forecast);
}

std::string describe(const SearchResult& result) {
  const Forecast& best = result.layouts.front().forecast;
  std::vector<Row> rows = {
      {"", "mesh", "schedule", "microbatches", "recomputation", "memory", "step", "tokens/s/rank", "MFU"}};
  std::string flags;
  for (const auto& [forecast, own_flags] : result.layouts) {
    const JobConfig& config = forecast.config;
    flags +=
        fmt::format("  {}  {}\n", rows.size(), fmt::join(own_flags.empty() ? Row{"(none)"} : own_flags, " "));
    rows.push_back(
        {std::to_string(rows.size()), describe_mesh(forecast.dims),
         forecast.dims.pp > 1
             ? fmt::format("{}, {} stages", config.parallelism.pipeline_parallel_schedule, forecast.stages)
             : "-",
         fmt::format("{} of {}", forecast.rounds * forecast.microbatches,
                     config.training.batch_size / forecast.microbatches),
         forecast.recomputation, format_bytes(forecast.peak_memory_bytes()), duration(forecast.step_seconds),
         rounded(forecast.tokens_per_second() / forecast.cluster.ranks),
         forecast.mfu() > 0 ? percent(forecast.mfu()) : "-"});
  }
  return fmt::format(
      "{}  {} of {} tokens in a step; {}\n  {} costed roughly; {} built, verified and simulated\n\n"
      "The fastest that fit (times are ESTIMATES)\n{}\nFlags to add to the job's own\n{}",
      job_heading(best), counted(result.global_batch, "sequence"), format_count(best.config.training.seq_len),
      techniques_of(best), counted(static_cast<int64_t>(result.listed), "layout"), result.planned,
      tabulate(rows, "><<><>>>>"), flags);
}

}  // namespace titan
