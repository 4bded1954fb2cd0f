#include "parallelisms/pipeline_llama.h"

#include <algorithm>

#include "parallelisms/pipeline_costs.h"
#include "parallelisms/pipeline_csv.h"
#include "parallelisms/pipeline_orders.h"
#include "parallelisms/pipeline_split.h"
#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/numbers.h"

namespace titan {
namespace {

// A program holds tasks for every microbatch, and planning its memory takes time that grows as their square.
constexpr int kMaxMicrobatches = 1024;

std::optional<CsvSchedule> read_csv(const JobConfig& config, int degree) {
  const std::string& path = config.parallelism.pipeline_parallel_schedule_csv;
  return path.empty() ? std::nullopt : std::optional(read_schedule_csv(path, degree));
}

int resolve_microbatches(const JobConfig& config, const std::optional<CsvSchedule>& csv) {
  const int64_t batch = config.training.batch_size;
  std::string source;
  int64_t count = batch;
  const auto propose = [&](const std::string& setting, int64_t divisor, bool is_size) {
    if (batch % divisor != 0) {
      refuse("training.batch_size = {} cannot be cut into equal microbatches by {}", batch, setting);
    }
    const int64_t proposed = is_size ? batch / divisor : divisor;
    if (!source.empty() && proposed != count) {
      refuse("{} gives {} microbatches, but {} gives {}; set only one", source, count, setting, proposed);
    }
    source = setting;
    count = proposed;
  };
  if (const auto& given = config.parallelism.pipeline_parallel_microbatches)
    propose(fmt::format("parallelism.pipeline_parallel_microbatches = {}", *given), *given, false);
  if (const auto& given = config.parallelism.pipeline_parallel_microbatch_size)
    propose(fmt::format("parallelism.pipeline_parallel_microbatch_size = {}", *given), *given, true);
  if (csv) {
    propose(fmt::format("parallelism.pipeline_parallel_schedule_csv (microbatches 0 to {})",
                        csv->microbatches - 1),
            csv->microbatches, false);
  }
  if (count > kMaxMicrobatches) {
    refuse(
        "a pipeline takes at most {} microbatches, not {}; raise "
        "parallelism.pipeline_parallel_microbatch_size, "
        "or lower training.batch_size and accumulate up to training.global_batch_size",
        kMaxMicrobatches, count);
  }
  return static_cast<int>(count);
}

int64_t count_named_stages(const NamedSchedule& schedule, const SplitRequest& split, int degree) {
  const int64_t usual = int64_t{schedule.default_stages_per_rank} * degree;
  const int64_t stages = split.stages ? *split.stages : usual;
  if (schedule.allows_other_counts ? stages % degree != 0 : stages != usual) {
    refuse("{} gives {} stages, but the schedule {} on {} pipeline ranks needs {}", split.option, stages,
           schedule.name, degree,
           schedule.allows_other_counts ? fmt::format("a multiple of {}", degree) : std::to_string(usual));
  }
  return stages;
}

// What the config asks for, checked.
struct PipelineRequest {
  std::optional<CsvSchedule> csv;
  const NamedSchedule* named = nullptr;  // unless there is a CSV
  SplitRequest split;
  int stages = 1;
  int microbatches = 1;
};

PipelineRequest read_request(const JobConfig& config, const ModelArgs& model, int degree) {
  if (degree == 1) return {.named = &find_schedule("1f1b")};
  PipelineRequest request{.csv = read_csv(config, degree), .split = read_split_request(config, model)};
  request.microbatches = resolve_microbatches(config, request.csv);
  if (!request.csv && config.parallelism.pipeline_parallel_schedule == "csv") {
    refuse(
        "parallelism.pipeline_parallel_schedule names no schedule by itself; choose one, or give "
        "parallelism.pipeline_parallel_schedule_csv");
  }
  if (!request.csv) request.named = &find_schedule(config.parallelism.pipeline_parallel_schedule);
  const int64_t stages =
      request.csv ? request.csv->stages : count_named_stages(*request.named, request.split, degree);
  if (request.split.stages && *request.split.stages != stages) {
    refuse("{} gives {} stages, but parallelism.pipeline_parallel_schedule_csv has {}", request.split.option,
           *request.split.stages, stages);
  }
  if (stages > model.n_layers + 2) {
    refuse(
        "the schedule has {} stages on parallelism.pipeline_parallel_degree = {}, more than the {} layers, "
        "the "
        "embedding and the output can fill",
        stages, degree, model.n_layers);
  }
  request.stages = static_cast<int>(stages);
  return request;
}

std::vector<std::string> write_notes(const Pipeline& pipeline, const PipelineRequest& request,
                                     double even_bubble, const JobConfig& config, const Model& model) {
  const JobConfig::Parallelism& options = config.parallelism;
  const PipelineSchedule& schedule = pipeline.schedule;
  std::vector<std::string> notes = {fmt::format(
      "Pipeline: {} with {} stages and {} microbatches of {}; bubble {:.1f}% with equal stages, {:.1f}% with "
      "estimated costs and transfers",
      request.csv ? options.pipeline_parallel_schedule_csv : options.pipeline_parallel_schedule,
      schedule.stages(), schedule.microbatches, model.microbatch.sequences, 100 * even_bubble,
      100 * schedule.bubble_fraction())};
  for (int stage = 0; stage < schedule.stages(); ++stage) {
    notes.push_back(fmt::format(
        "Stage {} on pipeline rank {}: {}", stage, schedule.rank_of_stage[stage],
        describe_units(model.args, pipeline.stage_starts[stage], pipeline.stage_starts[stage + 1])));
  }
  if (request.csv && options.pipeline_parallel_schedule != "csv" &&
      options.pipeline_parallel_schedule != JobConfig::Parallelism().pipeline_parallel_schedule) {
    notes.emplace_back(
        "no effect while parallelism.pipeline_parallel_schedule_csv gives the schedule: "
        "parallelism.pipeline_parallel_schedule");
  }
  const auto note_unused = [&](const std::optional<int64_t>& value, const char* end) {
    if (!value || request.split.stage_starts.empty()) return;
    notes.push_back(
        fmt::format("no effect while {} gives the stages: parallelism.pipeline_parallel_{}_stage_less_layers",
                    request.split.option, end));
  };
  note_unused(options.pipeline_parallel_first_stage_less_layers, "first");
  note_unused(options.pipeline_parallel_last_stage_less_layers, "last");
  return notes;
}

// Each rank runs its stages in turn.
void run_forward_only(Pipeline& pipeline, int microbatches) {
  const PipelineSchedule& trained = pipeline.schedule;
  ActionOrders orders(trained.rows.size());
  for (int stage = 0; stage < trained.stages(); ++stage) {
    for (int microbatch = 0; microbatch < microbatches; ++microbatch)
      orders[trained.rank_of_stage[stage]].push_back({ActionKind::kForward, stage, microbatch});
  }
  int64_t& head_ticks = pipeline.unit_costs.back().forward;
  head_ticks = ceil_div(head_ticks, 3);  // without its two gradients
  pipeline.schedule =
      time_actions(orders, sum_by_stage(pipeline.unit_costs, pipeline.stage_starts), kTransferTicks);
}

void keep_own_units(Model& model, const Pipeline& pipeline, int pp_rank) {
  std::erase_if(model.units, [&](const Unit& unit) {
    const auto after = std::ranges::upper_bound(pipeline.stage_starts, unit.position);
    return pipeline.schedule.rank_of_stage[after - pipeline.stage_starts.begin() - 1] != pp_rank;
  });
}

}  // namespace

std::string find_pipeline_fault(const JobConfig& config, const ModelArgs& model, int degree) {
  try {
    read_request(config, model, degree);
    if (config.validation.enable) count_validation_microbatches(config, degree);
    return "";
  } catch (const Refusal& refusal) {
    return refusal.what();
  }
}

int count_microbatches(const JobConfig& config, int degree) {
  return degree == 1 ? 1 : resolve_microbatches(config, read_csv(config, degree));
}

int count_validation_microbatches(const JobConfig& config, int degree) {
  if (degree == 1) return 1;
  const int64_t batch = config.validation.local_batch_size;
  const int64_t largest = config.training.batch_size / count_microbatches(config, degree);
  for (int64_t count = ceil_div(batch, largest); count <= kMaxMicrobatches; ++count) {
    if (batch % count == 0) return static_cast<int>(count);
  }
  refuse("validation.local_batch_size = {} would need more than the {} microbatches that a pipeline takes",
         batch, kMaxMicrobatches);
}

Pipeline pipeline_llama(Model& model, const DeviceMesh& mesh, const ParallelDims& parallel_dims,
                        const JobConfig& job_config) {
  const int degree = parallel_dims.pp;
  const PipelineRequest request = read_request(job_config, model.args, degree);
  const ActionOrders orders =
      request.csv ? request.csv->orders
                  : request.named->orders({degree, request.stages / degree, request.microbatches});
  const PipelineSchedule even = time_actions(orders, std::vector<StageCost>(request.stages));

  Pipeline pipeline{.stage_starts = request.split.stage_starts.empty()
                                        ? balance_stages(job_config, model.args, even.rank_of_stage)
                                        : request.split.stage_starts};
  pipeline.unit_costs = estimate_unit_costs(job_config, model.args);
  pipeline.schedule =
      time_actions(orders, sum_by_stage(pipeline.unit_costs, pipeline.stage_starts), kTransferTicks);
  if (!model.trains()) run_forward_only(pipeline, count_validation_microbatches(job_config, degree));
  if (degree > 1) pipeline.notes = write_notes(pipeline, request, even.bubble_fraction(), job_config, model);
  keep_own_units(model, pipeline, mesh.pp_rank());
  return pipeline;
}

}  // namespace titan
