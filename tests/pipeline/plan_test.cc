// The programs of whole pipelines, built in one process and without a device.
#include <gtest/gtest.h>

#include <algorithm>

#include "parallelisms/pipeline_orders.h"
#include "tests/pipeline/timeline.h"
#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/train/verify_job.h"

namespace titan {
namespace {

struct Job {
  Job(std::string_view schedule, int pp, int microbatches) {
    config.parallelism.pipeline_parallel_schedule = schedule;
    config.parallelism.pipeline_parallel_degree = pp;
    config.parallelism.pipeline_parallel_microbatches = config.training.batch_size = microbatches;
    config.training.seq_len = 64;
    config.activation_checkpoint.mode = "none";
  }

  // One rank of each pipeline coordinate.
  std::deque<JobPlan> plans() const {
    const auto pp = static_cast<int>(config.parallelism.pipeline_parallel_degree);
    std::deque<JobPlan> plans;
    for (int rank = 0; rank < pp; ++rank)
      plans.emplace_back(config, args, device, rank * ranks_per_stage, pp * ranks_per_stage);
    return plans;
  }

  JobConfig config;
  ModelArgs args = resolve_model_args(
      {.model = {.dim = 64, .n_layers = 8, .n_heads = 4, .n_kv_heads = 2, .ffn_dim = 192}}, 256);
  DeviceInfo device;
  int ranks_per_stage = 1;
};

Job llama_405b(std::string_view schedule) {
  Job job(schedule, 8, 32);
  job.args = resolve_model_args({.model = {.flavor = "405B"}}, 0);
  job.device = {.kind = DeviceKind::kCuda, .has_float8 = true};
  job.ranks_per_stage = 64;
  job.config.parallelism.tensor_parallel_degree = 8;
  job.config.training.seq_len = 8192;
  job.config.training.mixed_precision_param = "bfloat16";
  job.config.training.compile = true;
  job.config.activation_checkpoint.mode = "full";
  return job;
}

void verify(const std::deque<JobPlan>& plans) {
  std::vector<Trace> traces;
  for (const JobPlan& plan : plans) {
    for (const Program& program : plan.programs()) verify_memory(program, plan.catalog(), plan.state());
    traces.push_back(trace_of(plan));
  }
  verify_communication(traces);
}

TEST(PipelinePlan, EveryScheduleVerifies) {
  for (const NamedSchedule& named : named_schedules()) {
    for (const auto& [pp, microbatches] : {std::pair(2, 1), {3, 2}, {3, 7}, {5, 8}}) {
      Job job(named.name, pp, microbatches);
      job.args.tie_embeddings = microbatches > 1;
      EXPECT_NO_THROW(verify(job.plans())) << named.name << ", " << pp << " ranks, " << microbatches;
    }
  }
}

TEST(PipelinePlan, EveryScheduleVerifiesWithEverythingOn) {
  for (const NamedSchedule& named : named_schedules()) {
    Job job(named.name, 3, 4);
    job.ranks_per_stage = 16;
    job.args.tie_embeddings = true;
    JobConfig& config = job.config;
    config.parallelism.data_parallel_replicate_degree = config.parallelism.context_parallel_degree =
        config.parallelism.tensor_parallel_degree = 2;
    config.parallelism.enable_async_tensor_parallel = true;
    config.parallelism.fsdp_reshard_after_forward = named.allows_other_counts ? "always" : "default";
    config.training.global_batch_size = 3 * 4 * 4;
    config.float8.enable_float8_linear = true;
    config.activation_checkpoint.mode = "full";
    EXPECT_NO_THROW(verify(job.plans())) << named.name;
  }
}

TEST(PipelinePlan, Llama405BVerifiesOn512Ranks) {
  const std::deque<JobPlan> plans = llama_405b("interleaved_1f1b").plans();
  EXPECT_NO_THROW(verify(plans));
  EXPECT_EQ(plans.front().pipeline().schedule.stages(), 16);
}

TEST(PipelinePlan, MemoryFollowsTheSchedule) {
  const auto scratch = [](std::string_view schedule, int microbatches) {
    std::vector<int64_t> bytes;
    for (const JobPlan& plan : Job(schedule, 4, microbatches).plans()) bytes.push_back(plan.scratch_bytes());
    return bytes;
  };
  for (const char* name : {"1f1b", "interleaved_1f1b", "interleaved_zero_bubble", "zbv_zero_bubble"})
    EXPECT_EQ(scratch(name, 16), scratch(name, 32)) << name;
  const std::vector<int64_t> bounded = scratch("1f1b", 16);
  EXPECT_TRUE(std::ranges::is_sorted(bounded, std::ranges::greater()));
  // On the first rank, 16 microbatches' activations against 4.
  EXPECT_GT(scratch("gpipe", 16).front(), 3 * bounded.front());
}

TEST(PipelinePlan, FsdpGathersAndReducesOnceUnlessAskedToReshard) {
  constexpr int kMicrobatches = 6;
  for (const NamedSchedule& named : named_schedules()) {
    Job job(named.name, 2, kMicrobatches);
    job.ranks_per_stage = 4;
    job.args.n_layers = 12;
    const std::deque<JobPlan> kept = job.plans();
    job.config.parallelism.fsdp_reshard_after_forward = "always";
    const std::deque<JobPlan> resharded = job.plans();
    for (size_t rank = 0; rank < kept.size(); ++rank) {
      SCOPED_TRACE(fmt::format("{}, rank {}", named.name, rank));
      const Traffic once = traffic_of(kept[rank].round_program(0, false), kept[rank].catalog());
      const Traffic always = traffic_of(resharded[rank].round_program(0, false), resharded[rank].catalog());
      for (const CollectiveKind collective : {CollectiveKind::kAllGather, CollectiveKind::kReduceScatter}) {
        const auto kind = static_cast<size_t>(collective);
        EXPECT_EQ(once.calls.at(kind), std::ssize(kept[rank].parallel().units));
        // A unit that runs twice in a row stays whole, which saves a little.
        const int64_t most =
            once.bytes.at(kind) * kMicrobatches * (collective == CollectiveKind::kAllGather ? 2 : 1);
        EXPECT_LE(always.bytes.at(kind), most);
        EXPECT_GT(always.bytes.at(kind), most * 3 / 4);
      }
      EXPECT_LT(resharded[rank].scratch_bytes(), kept[rank].scratch_bytes());
    }
  }
}

// By unit, phase and microbatch, as in "layers.3 W0". B is all of the backward pass that is not in W.
std::map<std::string, double> flops_by_call(const std::deque<JobPlan>& plans) {
  std::map<std::string, double> flops;
  for (const JobPlan& plan : plans) {
    const Program& program = plan.round_program(0, false);
    for (const Task& task : program.tasks) {
      if (const auto* spec = std::get_if<KernelSpec>(&plan.catalog().at(task.entry).work))
        flops[program.labels.at(task.label)] += flops_of(*spec);
    }
  }
  return flops;
}

TEST(PipelinePlan, WHoldsTheWeightGradientsAndNothingElse) {
  for (const char* name : {"interleaved_zero_bubble", "zbv_zero_bubble"}) {
    for (const bool everything_on : {false, true}) {
      Job job(name, 2, 2);
      if (everything_on) {
        job.config.parallelism.tensor_parallel_degree = job.ranks_per_stage = 2;
        job.config.parallelism.enable_async_tensor_parallel = job.config.float8.enable_float8_linear = true;
        job.config.activation_checkpoint.mode = "full";
      }
      const std::map<std::string, double> split = flops_by_call(job.plans());
      job.config.parallelism.pipeline_parallel_schedule = "interleaved_1f1b";
      const std::map<std::string, double> whole = flops_by_call(job.plans());
      const int weights = 2 * 64 * 64 + 2 * 32 * 64 + 3 * 192 * 64;
      for (int layer = 0; layer < job.args.n_layers; ++layer) {
        const auto label = [&](char phase) { return fmt::format("layers.{} {}1", layer, phase); };
        EXPECT_EQ(split.at(label('W')), 2.0 * 64 * weights / job.ranks_per_stage) << name << everything_on;
        EXPECT_EQ(split.at(label('B')) + split.at(label('W')), whole.at(label('B'))) << name << everything_on;
      }
    }
  }
}

// The schedule with nothing in its way: each action takes its kernels' FLOPs, and no transfer queues.
PipelineSchedule ideal_schedule(const std::deque<JobPlan>& plans, double transfer_time) {
  const Pipeline& pipeline = plans.front().pipeline();
  std::map<std::string, double> flops = flops_by_call(plans);
  std::vector<StageCost> costs(pipeline.schedule.stages());
  ActionOrders orders;
  for (const JobPlan& plan : plans) {
    for (const ParallelUnit& unit : plan.parallel().units) {
      const auto after = std::ranges::upper_bound(pipeline.stage_starts, unit.position);
      StageCost& cost = costs.at(after - pipeline.stage_starts.begin() - 1);
      cost.forward += static_cast<int64_t>(flops[unit.name + " F0"]);
      cost.input_gradient += static_cast<int64_t>(flops[unit.name + " B0"]);
      cost.weight_gradient += static_cast<int64_t>(flops[unit.name + " W0"]);
    }
    orders.emplace_back();
    for (const TimedAction& timed : pipeline.schedule.rows.at(plan.mesh().pp_rank()))
      orders.back().push_back(timed.action);
  }
  return time_actions(orders, costs, static_cast<int64_t>(transfer_time));
}

// With collectives inside every block.
Job timed_job(std::string_view schedule, int microbatches, bool equal_stages) {
  Job job(schedule, 4, microbatches);
  job.args.n_layers = equal_stages ? 24 : 22;
  job.args.vocab_size = equal_stages ? 16 : 2048;
  job.ranks_per_stage = 4;
  job.config.parallelism.tensor_parallel_degree = 2;
  return job;
}

// What the plan expects.
double transfer_time(const std::deque<JobPlan>& plans) { return flops_by_call(plans).at("layers.0 F0") / 4; }

TEST(PipelinePlan, TheStreamsAddNoWaitingToTheIdealSchedule) {
  for (const NamedSchedule& named : named_schedules()) {
    for (const char* recomputation : {"none", "full"}) {
      SCOPED_TRACE(fmt::format("{}, {}", named.name, recomputation));
      Job job = timed_job(named.name, 10, false);
      job.config.activation_checkpoint.mode = recomputation;
      const std::deque<JobPlan> plans = job.plans();
      EXPECT_NEAR(testing::simulate_round(plans, 0) / static_cast<double>(ideal_schedule(plans, 0).ticks()),
                  1, 0.002);
      EXPECT_NEAR(plans.front().pipeline().schedule.bubble_fraction(),
                  ideal_schedule(plans, transfer_time(plans)).bubble_fraction(), 0.002);
    }
  }
}

// A rank waits for a transfer only while the pipeline fills and drains: once per edge and direction.
TEST(PipelinePlan, TransfersOverlapCompute) {
  for (const char* name : {"gpipe", "interleaved_1f1b"}) {
    for (const bool equal_stages : {false, true}) {
      const std::deque<JobPlan> plans = timed_job(name, 24, equal_stages).plans();
      const double transfer = transfer_time(plans);
      const double exposed = testing::simulate_round(plans, transfer) - testing::simulate_round(plans, 0);
      EXPECT_LE(exposed, 2 * (plans.front().pipeline().schedule.stages() - 1) * transfer)
          << name << equal_stages;
    }
  }
}

}  // namespace
}  // namespace titan
