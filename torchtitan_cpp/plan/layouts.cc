#include "torchtitan_cpp/plan/layouts.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "parallelisms/expert_parallel.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/config/option.h"

namespace titan {
namespace {

// GPipe and the breadth-first schedule are never faster than these, and hold more.
constexpr std::array<std::string_view, 4> kSchedulesTried = {"1f1b", "interleaved_1f1b",
                                                             "interleaved_zero_bubble", "zbv_zero_bubble"};
constexpr std::array<RecomputeChoice, 4> kRecomputeChoices = {
    {{"none", "2"}, {"selective", "op"}, {"selective", "2"}, {"full", "2"}}};

constexpr int64_t kMostPipelineRanks = 32;
constexpr int64_t kMostMicrobatches = 64;   // more would barely shrink the bubble, and take long to plan
constexpr int64_t kShortestContext = 2048;  // a rank's part of a sequence
constexpr int64_t kEnoughTokens = 16384;    // of a microbatch, per rank: a larger one is no more efficient

std::vector<int> divisors_up_to(int64_t number, int64_t limit) {
  std::vector<int> divisors;
  for (int candidate = 1; candidate <= std::min(number, limit); ++candidate) {
    if (number % candidate == 0) divisors.push_back(candidate);
  }
  return divisors;
}

// The smallest, the largest and others between, each at least twice the one before.
std::vector<int> thinned(const std::vector<int>& sizes) {
  std::vector<int> kept;
  for (const int size : sizes) {
    if (kept.empty() || size >= 2 * kept.back() || size == sizes.back()) kept.push_back(size);
  }
  return kept;
}

std::vector<int> expert_degrees(const ModelArgs& model, int ranks) {
  return model.n_experts == 0 ? std::vector{0}
                              : thinned(divisors_up_to(std::gcd(model.n_experts, ranks), ranks));
}

// `layout` with each way for tokens to reach their experts. Where auto gathers them, the other has no
// advantage.
std::vector<Layout> with_dispatches(Layout layout, const JobConfig& config, const ModelArgs& model) {
  std::vector<Layout> layouts = {layout};
  if (choose_expert_parallel(with_layout(config, layout), {.args = model}).all_to_all)
    layouts.emplace_back(layout).dispatch = "all_gather";
  return layouts;
}

std::vector<ParallelDims> list_meshes(const JobConfig& config, const ModelArgs& model, int ranks) {
  const JobConfig::Training& training = config.training;
  std::vector<ParallelDims> meshes;
  for (const int pp : divisors_up_to(ranks, std::min(model.n_layers, kMostPipelineRanks))) {
    for (const int tp : divisors_up_to(ranks / pp, model.n_kv_heads)) {
      for (const int cp :
           divisors_up_to(ranks / pp / tp, std::max<int64_t>(2, training.seq_len / kShortestContext))) {
        const int dp = ranks / pp / tp / cp;
        if (model.n_kv_heads % tp != 0 || training.global_batch_size % dp != 0) continue;
        for (const int replicas : thinned(divisors_up_to(dp, dp))) {
          for (const int ep : expert_degrees(model, ranks / pp / replicas))
            meshes.push_back({pp, replicas, dp / replicas, cp, tp, ep});
        }
      }
    }
  }
  return meshes;
}

// `layout` with each schedule under which it works.
std::vector<Layout> with_schedules(Layout layout, const JobConfig& config, const ModelArgs& model) {
  const auto works = [&] {
    return find_layout_fault(layout.dims, with_layout(config, layout), model).empty();
  };
  if (layout.dims.pp == 1) return works() ? std::vector{layout} : std::vector<Layout>();
  const int64_t quarter = ceil_div(model.n_layers + 2, int64_t{4} * layout.dims.pp);
  const bool has_four_stages = ceil_div(model.n_layers + 2, quarter) == int64_t{4} * layout.dims.pp;
  std::vector<Layout> layouts;
  for (const std::string_view schedule : kSchedulesTried) {
    layout.schedule = schedule;
    for (const int64_t layers : {int64_t{0}, quarter}) {
      if (layers > 0 && !(has_four_stages && schedule.starts_with("interleaved"))) continue;
      layout.layers_per_stage = layers;
      if (works()) layouts.push_back(layout);
    }
  }
  return layouts;
}

std::string flag_text(const options::Value& value) {
  if (const auto* text = std::get_if<std::string>(&value)) return *text;
  // The lists that a layout changes, it empties.
  const bool is_empty = std::holds_alternative<options::Unset>(value) ||
                        std::holds_alternative<options::List>(value) ||
                        std::holds_alternative<options::Lists>(value);
  return is_empty ? "" : options::format_value(value);
}

}  // namespace

JobConfig with_layout(JobConfig config, const Layout& layout) {
  const ParallelDims& dims = layout.dims;
  const JobConfig::Parallelism unset;
  JobConfig::Parallelism& chosen = config.parallelism;
  config.training.batch_size = layout.batch_size;
  config.activation_checkpoint.mode = layout.recompute.mode;
  config.activation_checkpoint.selective_ac_option = layout.recompute.option;
  chosen.data_parallel_shard_degree = -1;
  chosen.data_parallel_replicate_degree = dims.dp_replicate;
  chosen.context_parallel_degree = dims.cp;
  chosen.tensor_parallel_degree = dims.tp;
  chosen.expert_parallel_degree = std::max(dims.ep, 1);
  chosen.expert_dispatch = layout.dispatch;
  chosen.pipeline_parallel_degree = dims.pp;
  chosen.pipeline_parallel_schedule = dims.pp > 1 ? layout.schedule : unset.pipeline_parallel_schedule;
  chosen.pipeline_parallel_schedule_csv.clear();
  chosen.pipeline_parallel_split_points.clear();
  chosen.module_fqns_per_model_part.clear();
  for (auto* number :
       {&chosen.pipeline_parallel_microbatches, &chosen.pipeline_parallel_microbatch_size,
        &chosen.pipeline_parallel_layers_per_stage, &chosen.pipeline_parallel_first_stage_less_layers,
        &chosen.pipeline_parallel_last_stage_less_layers})
    number->reset();
  if (dims.pp > 1 && layout.microbatch_size > 1)
    chosen.pipeline_parallel_microbatch_size = layout.microbatch_size;
  if (layout.layers_per_stage > 0) chosen.pipeline_parallel_layers_per_stage = layout.layers_per_stage;
  return config;
}

std::vector<Layout> list_layouts(const JobConfig& config, const ModelArgs& model, int ranks) {
  std::vector<Layout> layouts;
  for (const ParallelDims& dims : list_meshes(config, model, ranks)) {
    const int64_t sequences = config.training.global_batch_size / dims.dp();
    const int64_t length = config.training.seq_len / dims.cp;
    for (const int size : thinned(divisors_up_to(sequences, ceil_div(kEnoughTokens * dims.tp, length)))) {
      const int64_t microbatches =
          divisors_up_to(sequences / size, dims.pp > 1 ? kMostMicrobatches : 1).back();
      const Layout cut{dims, size * microbatches, size, "", 0, kRecomputeChoices.front()};
      for (Layout layout : with_schedules(cut, config, model)) {
        for (const RecomputeChoice& choice : kRecomputeChoices) {
          layout.recompute = choice;
          std::ranges::copy(with_dispatches(layout, config, model), std::back_inserter(layouts));
        }
      }
    }
  }
  return layouts;
}

std::vector<std::string> flags_between(JobConfig from, JobConfig to) {
  const std::vector<options::Option> before = options::options_of(from);
  const std::vector<options::Option> after = options::options_of(to);
  std::vector<std::string> flags;
  for (size_t i = 0; i < after.size(); ++i) {
    if (before[i].get() != after[i].get())
      flags.push_back(fmt::format("--{}={}", after[i].name, flag_text(after[i].get())));
  }
  return flags;
}

}  // namespace titan
