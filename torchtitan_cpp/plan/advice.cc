#include "torchtitan_cpp/plan/advice.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <limits>

#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/plan/layouts.h"
#include "torchtitan_cpp/train/job_graphs.h"

namespace titan {
namespace {

// The options that save memory, as bits of a set.
using Savings = unsigned;
constexpr Savings kOffloadActivations = 1;
constexpr Savings kOffloadState = 2;
constexpr Savings kNarrowMoments = 4;
constexpr Savings kNarrowAll = 8;
constexpr Savings kEarlyStep = 16;

// No set comes before one of its subsets.
constexpr std::array kWorthTrying = {kOffloadActivations,
                                     kOffloadState,
                                     kNarrowMoments,
                                     kNarrowAll,
                                     kEarlyStep,
                                     kOffloadState | kOffloadActivations,
                                     kOffloadState | kEarlyStep,
                                     kOffloadState | kNarrowAll,
                                     kNarrowMoments | kEarlyStep,
                                     kNarrowAll | kEarlyStep,
                                     kNarrowAll | kOffloadActivations,
                                     kNarrowAll | kEarlyStep | kOffloadState | kOffloadActivations};

JobConfig with_savings(JobConfig config, Savings savings) {
  if ((savings & kOffloadActivations) != 0) config.activation_checkpoint.offload = true;
  if ((savings & kOffloadState) != 0) config.training.enable_cpu_offload = true;
  if ((savings & kNarrowAll) != 0) config.training.dtype = "bfloat16";
  if ((savings & (kNarrowAll | kNarrowMoments)) != 0 && state_dtype(config) != DType::kBFloat16)
    config.optimizer.state_dtype = "bfloat16";
  if ((savings & kEarlyStep) != 0) {
    config.optimizer.early_step_in_backward = true;
    config.training.max_norm = std::numeric_limits<double>::infinity();
  }
  return config;
}

std::string describe_numerics(const JobConfig& before, const JobConfig& after) {
  std::vector<std::string_view> changes;
  if (after.training.dtype != before.training.dtype) {
    changes.emplace_back("weights, gradients and moments in bfloat16");
  } else if (state_dtype(after) != state_dtype(before)) {
    changes.emplace_back("moments in bfloat16");
  }
  if (after.training.max_norm != before.training.max_norm) changes.emplace_back("no clipping");
  return changes.empty() ? "the same numerics"
                         : fmt::format("CHANGES THE NUMERICS: {}", fmt::join(changes, "; "));
}

// For each set that fits, and has no subset that does, its fastest layout.
std::vector<Forecast> find_savings(const JobConfig& config, const ModelArgs& model, const Cluster& cluster) {
  std::vector<Savings> enough;
  std::vector<Forecast> found;
  for (const Savings savings : kWorthTrying) {
    const JobConfig leaner = with_savings(config, savings);
    const bool is_pointless = flags_between(config, leaner).empty() ||
                              (cluster.is_cpu() && (savings & (kOffloadState | kOffloadActivations)) != 0);
    if (is_pointless ||
        std::ranges::any_of(enough, [&](Savings fewer) { return (fewer & savings) == fewer; }))
      continue;
    SearchResult result = search_layouts(leaner, model, cluster, 1);
    if (result.layouts.empty()) continue;
    enough.push_back(savings);
    found.push_back(std::move(result.layouts.front().forecast));
  }
  std::ranges::stable_sort(found, {}, &Forecast::step_seconds);
  return found;
}

std::string offer_savings(const JobConfig& config, const ModelArgs& model, const Cluster& cluster) {
  std::string text;
  for (const Forecast& forecast : find_savings(config, model, cluster)) {
    const int64_t host = forecast.host_memory_bytes();
    text += fmt::format(
        "\n  {}{}{}; {}\n    {}", format_bytes(forecast.peak_memory_bytes()),
        host > 0 ? fmt::format(" and {} of host memory", format_bytes(host)) : "",
        forecast.has_estimate() ? fmt::format(", an estimated {:.2f} s a step", forecast.step_seconds) : "",
        describe_numerics(config, forecast.config), fmt::join(flags_between(config, forecast.config), " "));
  }
  return text.empty()
             ? ""
             : ". Or add one of these sets of flags, with which it fits. The fastest is first:" + text;
}

}  // namespace

std::string suggest_layout(const JobConfig& config, const ModelArgs& model, const Cluster& cluster) {
  const SearchResult result = search_layouts(config, model, cluster, 1);
  if (result.layouts.empty()) return explain_no_layout(result, config, model, cluster);
  const auto& [forecast, flags] = result.layouts.front();
  return fmt::format(
      "This layout fits, in {} a rank, and keeps the global batch of {}. Add these flags, or see others with "
      "`titan plan --search`:\n  {}",
      format_bytes(forecast.peak_memory_bytes()), format_count(result.global_batch), fmt::join(flags, " "));
}

std::string explain_no_layout(const SearchResult& result, const JobConfig& config, const ModelArgs& model,
                              const Cluster& cluster) {
  if (result.listed == 0) {
    return fmt::format(
        "No layout of {} ranks can share a global batch of {}; change training.global_batch_size",
        format_count(cluster.ranks), format_count(result.global_batch));
  }
  // A master weight, its gradient and two moments.
  const int64_t trained_bytes =
      2 * size_of(dtype_named(config.training.dtype)) + 2 * size_of(state_dtype(config));
  constexpr int64_t kFrozenBytes = 2;
  int64_t state = 0;
  for (const Parameter& each : build_tuned_model(model, config).parameters)
    state += each.rows * each.cols * (each.frozen ? kFrozenBytes : trained_bytes);
  const int64_t room = std::max<int64_t>(cluster.device().available_bytes, 1);
  return fmt::format(
      "No layout was found that fits {} rank{} with {} to use. Weights, gradients and optimizer state alone "
      "take {}, which is {:.0f}% of all that memory; use more nodes{}{}",
      format_count(cluster.ranks), cluster.ranks == 1 ? "" : "s", format_bytes(room), format_bytes(state),
      100 * static_cast<double>(state) / static_cast<double>(room) / cluster.ranks,
      state / cluster.ranks < room ? ", or a lower training.seq_len" : "",
      offer_savings(config, model, cluster));
}

}  // namespace titan
