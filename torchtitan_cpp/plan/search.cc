#include "torchtitan_cpp/plan/search.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/plan/screening.h"

namespace titan {
namespace {

// Layouts that share these degrees differ in little, and would crowd the others out.
constexpr int kKeptPerMesh = 2;
constexpr int kTriedPerMesh = 6;

// Planning a pipeline takes up to seconds, so only so many are planned. Other layouts take milliseconds.
constexpr int64_t kMostEffort = 120'000;

// In passes of a block over a microbatch. Each pipeline rank also times the whole schedule.
int64_t effort_of(const Layout& layout, const JobConfig& config, const ModelArgs& model) {
  const ParallelDims& dims = layout.dims;
  if (dims.pp == 1) return 0;
  const int64_t programs =
      std::min<int64_t>(config.training.global_batch_size / dims.dp() / layout.batch_size, 3);
  const int64_t pieces = config.parallelism.enable_async_tensor_parallel ? ceil_div(dims.tp + 3, 4) : 1;
  return layout.batch_size / layout.microbatch_size *
         (model.n_layers * programs * pieces + dims.pp * dims.pp / 12);
}

int64_t global_batch_of(const JobConfig& config, const ModelArgs& model, int ranks) {
  if (config.training.global_batch_size > 0) return config.training.global_batch_size;
  return config.training.batch_size * resolve_parallel_dims(config, model, ranks).dp();
}

void sort_by_time(std::vector<FoundLayout>& layouts) {
  std::ranges::stable_sort(layouts, {}, [](const FoundLayout& found) { return found.forecast.step_seconds; });
}

// The screening knows only a few amounts of recomputation. For a job that leaves the amount open, the fastest
// layouts leave it open too, where that is no slower and not too long to plan.
void fit_recomputation(const JobConfig& config, const ModelArgs& model, size_t wanted,
                       std::vector<FoundLayout>& layouts) {
  constexpr int64_t kTrials = 10;  // about as many plans as fitting builds
  int64_t effort = 0;
  std::vector<FoundLayout> distinct;
  for (FoundLayout& found : layouts) {
    if (distinct.size() == wanted) break;
    const Forecast& fixed = found.forecast;
    const Layout shape{fixed.dims, fixed.config.training.batch_size,
                       fixed.config.training.batch_size / fixed.microbatches};
    const int64_t more = kTrials * fixed.dims.cp * effort_of(shape, fixed.config, model);
    if (effort + more <= kMostEffort) {
      effort += more;
      JobConfig open = fixed.config;
      open.activation_checkpoint = config.activation_checkpoint;
      Forecast fitted = forecast_job(open, model, fixed.cluster);
      if (fitted.fits() && fitted.fault.empty() && fitted.step_seconds <= fixed.step_seconds)
        found.forecast = std::move(fitted);
    }
    const auto is_same = [&](const FoundLayout& other) {
      return flags_between(other.forecast.config, found.forecast.config).empty();
    };
    if (std::ranges::none_of(distinct, is_same)) distinct.push_back(std::move(found));
  }
  layouts = std::move(distinct);
  sort_by_time(layouts);
}

}  // namespace

SearchResult search_layouts(const JobConfig& config, const ModelArgs& model, const Cluster& cluster,
                            size_t wanted) {
  JobConfig base = config;
  base.training.global_batch_size = global_batch_of(config, model, cluster.ranks);
  base.debug.dump_programs = false;
  const std::vector<Layout> layouts = list_layouts(base, model, cluster.ranks);
  SearchResult result{base.training.global_batch_size, layouts.size()};

  struct Tally {
    int tried = 0;
    int kept = 0;
  };
  std::map<std::tuple<int, int, int, int>, Tally> tallies;
  int64_t effort = 0;
  for (const ScreenedLayout& screened : screen_layouts(base, model, cluster, layouts)) {
    const Layout& layout = screened.layout;
    // The screening's order is rough, so twice as many are planned as are wanted.
    if (result.layouts.size() == 2 * wanted) break;
    const int64_t more = effort_of(layout, base, model);
    if (more > 0 && effort + more > (result.layouts.empty() ? 2 : 1) * kMostEffort) continue;
    Tally& tally = tallies[{layout.dims.pp, layout.dims.cp, layout.dims.tp, layout.dims.ep}];
    if (tally.kept == kKeptPerMesh || tally.tried == kTriedPerMesh) continue;
    ++tally.tried;
    ++result.planned;
    effort += more;
    Forecast forecast = forecast_job(with_layout(base, layout), model, cluster, ContextRanks::kLastOnly);
    // The other context-parallel ranks take long to plan, so only a close call or a cheap one gets them.
    const bool is_close = forecast.fullest().needed_bytes() > cluster.memory_per_rank() / 20 * 19;
    if (layout.dims.cp > 1 && forecast.fits() && (is_close || more == 0)) {
      effort += more * layout.dims.cp;
      forecast = forecast_job(forecast.config, model, cluster);
    }
    check(forecast.fault.empty(), "the layout {} has a fault: {}", describe(layout.dims), forecast.fault);
    if (!forecast.fits()) continue;
    ++tally.kept;
    result.layouts.push_back({std::move(forecast), {}});
  }
  sort_by_time(result.layouts);
  if (config.activation_checkpoint.mode == "auto") fit_recomputation(config, model, wanted, result.layouts);
  result.layouts.resize(std::min(result.layouts.size(), wanted));
  for (auto& [forecast, flags] : result.layouts) {
    forecast.config.debug = config.debug;
    flags = flags_between(config, forecast.config);
  }
  return result;
}

}  // namespace titan
