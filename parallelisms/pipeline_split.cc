#include "parallelisms/pipeline_split.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "parallelisms/pipeline_costs.h"
#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/numbers.h"

namespace titan {
namespace {

int count_units(const ModelArgs& model) { return static_cast<int>(model.n_layers) + 2; }

// In torchtitan's names. A module's index is its unit's position, but for "output", which shares the head
// with "norm".
std::vector<std::string> list_modules(const ModelArgs& model) {
  std::vector<std::string> modules = {"tok_embeddings"};
  for (int64_t layer = 0; layer < model.n_layers; ++layer) modules.push_back(fmt::format("layers.{}", layer));
  modules.insert(modules.end(), {"norm", "output"});
  return modules;
}

std::vector<int> starts_at_points(const std::vector<std::string>& points, const ModelArgs& model) {
  const std::vector<std::string> modules = list_modules(model);
  std::vector<int> starts = {0};
  for (const std::string& point : points) {
    const auto position = static_cast<int>(std::ranges::find(modules, point) - modules.begin());
    if (position == 0 || position >= count_units(model)) {
      refuse(
          "parallelism.pipeline_parallel_split_points has \"{}\", but a stage starts at one of layers.0 to "
          "layers.{}, or at norm",
          point, model.n_layers - 1);
    }
    if (position <= starts.back()) {
      refuse(R"(parallelism.pipeline_parallel_split_points has "{}" after "{}"; list each once, in order)",
             point, modules[starts.back()]);
    }
    starts.push_back(position);
  }
  starts.push_back(count_units(model));
  return starts;
}

std::vector<int> starts_of_parts(const std::vector<std::vector<std::string>>& parts, const ModelArgs& model) {
  const std::vector<std::string> modules = list_modules(model);
  const auto refuse_parts = [&](const std::string& fault) {
    refuse(
        "parallelism.module_fqns_per_model_part {}; list tok_embeddings, layers.0 to layers.{}, norm and "
        "output, "
        "each once and in order, with the last two in one stage",
        fault, model.n_layers - 1);
  };
  std::vector<int> starts;
  int next = 0;
  for (const std::vector<std::string>& part : parts) {
    if (part.empty()) refuse_parts(fmt::format("leaves stage {} empty", starts.size()));
    for (const std::string& module : part) {
      if (next == std::ssize(modules)) refuse_parts(fmt::format(R"(has "{}" after "output")", module));
      if (module != modules[next])
        refuse_parts(fmt::format(R"(has "{}" where "{}" belongs)", module, modules[next]));
      ++next;
    }
    starts.push_back(next - static_cast<int>(part.size()));
  }
  if (next < std::ssize(modules)) refuse_parts(fmt::format("lacks \"{}\"", modules[next]));
  if (starts.back() == count_units(model)) refuse_parts("parts norm from output");
  starts.push_back(count_units(model));
  return starts;
}

// What the embedding and the head count as, in blocks.
struct EndWeights {
  double embedding = 1;
  double head = 1;
};

EndWeights weigh_ends(const JobConfig& config, const ModelArgs& model) {
  const JobConfig::Parallelism& options = config.parallelism;
  EndWeights weights;
  if (!options.pipeline_parallel_layers_per_stage) {
    const std::vector<StageCost> units = estimate_unit_costs(config, model);
    const std::vector<StageCost> parts =
        sum_by_stage(units, {0, 1, count_units(model) - 1, count_units(model)});
    const auto total = [](const StageCost& cost) {
      return static_cast<double>(cost.forward + cost.input_gradient + cost.weight_gradient);
    };
    const double block = total(parts[1]) / static_cast<double>(model.n_layers);
    weights = {total(parts[0]) / block, total(parts[2]) / block};
  }
  if (const auto& layers = options.pipeline_parallel_first_stage_less_layers)
    weights.embedding = static_cast<double>(*layers);
  if (const auto& layers = options.pipeline_parallel_last_stage_less_layers)
    weights.head = static_cast<double>(*layers);
  return weights;
}

}  // namespace

SplitRequest read_split_request(const JobConfig& config, const ModelArgs& model) {
  const JobConfig::Parallelism& options = config.parallelism;
  SplitRequest request;
  const auto claim = [&](const char* option) {
    if (!request.option.empty())
      refuse("{} and {} both say how to split the model; set only one", request.option, option);
    request.option = option;
  };
  if (!options.pipeline_parallel_split_points.empty()) {
    claim("parallelism.pipeline_parallel_split_points");
    request.stage_starts = starts_at_points(options.pipeline_parallel_split_points, model);
  }
  if (!options.module_fqns_per_model_part.empty()) {
    claim("parallelism.module_fqns_per_model_part");
    request.stage_starts = starts_of_parts(options.module_fqns_per_model_part, model);
  }
  if (!request.stage_starts.empty()) request.stages = static_cast<int>(request.stage_starts.size()) - 1;
  if (const auto& size = options.pipeline_parallel_layers_per_stage) {
    claim("parallelism.pipeline_parallel_layers_per_stage");
    const EndWeights ends = weigh_ends(config, model);
    const int64_t stages = ceil_div(model.n_layers + static_cast<int64_t>(ends.embedding + ends.head), *size);
    if (stages > count_units(model)) {
      refuse("{} = {} gives {} stages, more than the {} layers, the embedding and the output can fill",
             request.option, *size, stages, model.n_layers);
    }
    request.stages = static_cast<int>(stages);
  }
  return request;
}

// Blocks count as equal, so it is best to give each in turn to the rank that has the least.
std::vector<int> balance_stages(const JobConfig& config, const ModelArgs& model,
                                const std::vector<int>& rank_of_stage) {
  const auto stages = static_cast<int>(rank_of_stage.size());
  const EndWeights ends = weigh_ends(config, model);
  std::vector<int> units(stages);
  std::vector<double> stage_load(stages);
  std::vector<double> rank_load(std::ranges::max(rank_of_stage) + 1);
  const auto give = [&](int stage, double weight) {
    ++units[stage];
    stage_load[stage] += weight;
    rank_load[rank_of_stage[stage]] += weight;
  };
  // Among equals the later stage wins: it holds its activations for a shorter time.
  const auto priority = [&](int stage) {
    return std::tuple(units[stage] > 0, rank_load[rank_of_stage[stage]], stage_load[stage], -stage);
  };
  give(0, ends.embedding);
  give(stages - 1, ends.head);
  for (int64_t layer = 0; layer < model.n_layers; ++layer) {
    int best = 0;
    for (int stage = 1; stage < stages; ++stage) {
      if (priority(stage) < priority(best)) best = stage;
    }
    give(best, 1);
  }
  std::vector<int> starts(stages + 1);
  std::partial_sum(units.begin(), units.end(), starts.begin() + 1);
  return starts;
}

std::string describe_units(const ModelArgs& model, int first, int end) {
  const int first_layer = std::max(first - 1, 0);
  const int last_layer = std::min(end, count_units(model) - 1) - 2;
  std::string text;
  if (first == 0) text += ", tok_embeddings";
  if (first_layer <= last_layer) text += fmt::format(", layers.{}", first_layer);
  if (first_layer < last_layer) text += fmt::format("-{}", last_layer);
  if (end == count_units(model)) text += ", norm, output";
  return text.substr(2);
}

}  // namespace titan
