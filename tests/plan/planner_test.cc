#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "tests/parallelisms/plans.h"
#include "tests/pipeline/timeline.h"
#include "tests/plan/forecasts.h"
#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/device/gpu_peaks.h"
#include "torchtitan_cpp/plan/layouts.h"
#include "torchtitan_cpp/plan/search.h"
#include "torchtitan_cpp/train/workspace.h"

namespace titan::testing {
namespace {

using enum Channel;

// A program written task by task, each with a cost of its own.
struct Sketch {
  int add(Channel channel, Cost cost, std::vector<int> waits = {},
          const std::vector<Segment>& transfers = {}) {
    const auto unique = static_cast<int64_t>(costs.size()) + 1;
    CollectiveSpec spec{transfers.empty() ? CollectiveKind::kAllReduce : CollectiveKind::kExchange,
                        transfers};
    if (transfers.empty()) spec.segments = {{unique}};
    const Work work =
        channel == kCompute ? Work(KernelSpec(ZeroSpec{{unique, 1}})) : Collective{channel, spec};
    program.tasks.push_back({catalog.add(work, "sketched", false), 0, channel, {}, std::move(waits)});
    costs.push_back(cost);
    return static_cast<int>(program.tasks.size()) - 1;
  }

  SimulatedRank on(int processor) const { return {program, catalog, costs, processor}; }
  Timing alone(bool ordered_launch = true) const { return simulate(std::array{on(0)}, ordered_launch); }

  Catalog catalog{{1, 2, 2, 2, 2, 2, 2, 2}};
  Program program;
  std::vector<Cost> costs;
};

double exposed_on(Channel channel, const RankTime& time) {
  return time.exposed.at(static_cast<size_t>(channel));
}

TEST(Simulation, OnlyThePartOfACollectiveThatOutlastsTheKernelsIsExposed) {
  Sketch rank;
  const int gather = rank.add(kGather, {5});
  rank.add(kCompute, {3, 1});
  rank.add(kCompute, {1, 1}, {gather});
  const Timing timing = rank.alone();
  EXPECT_DOUBLE_EQ(timing.seconds, 6);
  EXPECT_DOUBLE_EQ(timing.ranks[0].compute, 4);
  EXPECT_DOUBLE_EQ(exposed_on(kGather, timing.ranks[0]), 2);
}

TEST(Simulation, ACollectiveTakesItsShareOfTheProcessor) {
  Sketch rank;
  rank.add(kReduce, {2, 0.25});
  rank.add(kCompute, {10, 1});
  EXPECT_DOUBLE_EQ(rank.alone().seconds, 10.5);
  EXPECT_DOUBLE_EQ(rank.alone().ranks[0].contention, 0.5);
}

TEST(Simulation, CollectivesShareALinkButNotTwo) {
  for (const auto& [second_link, seconds] : {std::pair{Link::kNetwork, 5.0}, {Link::kNode, 3.0}}) {
    Sketch rank;
    rank.add(kGather, {2, 0, Link::kNetwork});
    rank.add(kReduce, {3, 0, second_link});
    EXPECT_DOUBLE_EQ(rank.alone().seconds, seconds);
  }
}

TEST(Simulation, UnderNcclACollectiveDoesNotStartBeforeAnEarlierOne) {
  Sketch rank;
  rank.add(kReduce, {1}, {rank.add(kCompute, {4, 1})});
  rank.add(kGather, {3});
  EXPECT_DOUBLE_EQ(rank.alone(true).seconds, 7);
  EXPECT_DOUBLE_EQ(rank.alone(false).seconds, 5);
}

TEST(Simulation, WaitingForASenderIsBubbleAndTheTransferIsExposed) {
  Sketch sender;
  sender.add(kPipeline, {1}, {sender.add(kCompute, {4, 1})}, {{8, DType::kFloat32, 1, true}});
  Sketch receiver;
  receiver.add(kCompute, {2, 1}, {receiver.add(kPipeline, {1}, {}, {{8, DType::kFloat32, 0, false}})});
  const Timing timing = simulate(std::array{sender.on(0), receiver.on(1)}, true);
  EXPECT_DOUBLE_EQ(timing.seconds, 7);
  EXPECT_DOUBLE_EQ(timing.ranks[0].bubble, 2);
  EXPECT_DOUBLE_EQ(timing.ranks[1].bubble, 4);
  EXPECT_DOUBLE_EQ(exposed_on(kPipeline, timing.ranks[1]), 1);
  EXPECT_THROW(simulate(std::array{sender.on(0), Sketch().on(1)}, true), Error);
}

TEST(Simulation, AgreesWithThePipelineTestsTimelineOnRandomPipelines) {
  constexpr double kTransferFlops = 3e7;
  const std::array schedules = {"gpipe", "1f1b", "interleaved_1f1b", "interleaved_zero_bubble",
                                "zbv_zero_bubble"};
  std::mt19937 random(8);
  for (int draw = 0; draw < 10; ++draw) {
    const int degree = 2 + static_cast<int>(random() % 3);
    const JobConfig config = config_of(
        fmt::format("--model.n_layers={} --training.seq_len=64 --training.batch_size={} "
                    "--parallelism.pipeline_parallel_degree={} --parallelism.pipeline_parallel_schedule={}",
                    8 + random() % 3, 1 + random() % 7, degree, schedules.at(draw % schedules.size())));
    std::deque<JobPlan> plans;
    std::deque<std::vector<Cost>> costs;
    std::vector<SimulatedRank> ranks;
    for (int rank = 0; rank < degree; ++rank) {
      const JobPlan& job =
          plans.emplace_back(config, planned_model_args(config), kH100, 2 * rank, 2 * degree);
      std::vector<Cost>& own = costs.emplace_back();
      for (const CatalogEntry& entry : job.catalog().entries()) {
        const auto* spec = std::get_if<KernelSpec>(&entry.work);
        const double transfer = entry.channel == kPipeline ? kTransferFlops : 0;
        own.push_back({spec != nullptr ? flops_of(*spec) : transfer});
      }
      ranks.push_back({job.round_program(0, false), job.catalog(), own, rank});
    }
    const Timing timing = simulate(ranks, true);
    EXPECT_NEAR(timing.seconds / simulate_round(plans, kTransferFlops), 1, 1e-9) << "draw " << draw;
    for (const RankTime& time : timing.ranks)
      EXPECT_NEAR((time.compute + time.contention + time.bubble + time.all_exposed()) / timing.seconds, 1,
                  1e-9);
  }
}

TEST(CostModel, AGroupUsesTheAdaptersOfItsRanksOnANode) {
  Cluster cluster = h100s(64);
  cluster.hardware.launch_seconds = cluster.hardware.node_latency = cluster.hardware.network_latency = 0;
  cluster.hardware.node_bandwidth = 300e9;
  cluster.hardware.network_bandwidth = 10e9;
  const auto seconds = [&](const ParallelDims& dims, Channel channel, CollectiveKind kind) {
    return CostModel(cluster, dims).of(Collective{channel, {kind, {{250'000'000}}}}).seconds;  // 1 GB
  };
  using enum CollectiveKind;
  EXPECT_DOUBLE_EQ(seconds({.dp_shard = 8, .tp = 8}, kTensor, kAllGather), 7.0 / 300);
  EXPECT_DOUBLE_EQ(seconds({.dp_shard = 8, .tp = 8}, kGather, kAllGather), 7.0 / 10);
  EXPECT_DOUBLE_EQ(seconds({.dp_shard = 64}, kReduce, kReduceScatter), 63.0 / 80);
  EXPECT_DOUBLE_EQ(seconds({.dp_replicate = 8, .dp_shard = 8}, kReplica, kAllReduce), 2 * 7.0 / 8 / 10);
  cluster.ranks_per_node = 6;  // the second group of four has two ranks on each of two nodes
  EXPECT_DOUBLE_EQ(seconds({.dp_shard = 16, .tp = 4}, kTensor, kAllGather), 3.0 / 20);
}

TEST(Cluster, AnOpenGpuKeepsItsOwnMemoryAndHasRatesOnlyIfItsModelIsKnown) {
  const auto open = [](const char* name) {
    return cluster_of({DeviceKind::kCuda, name, 1000, peak_flops_of(name), true}, 16, 8);
  };
  const Cluster known = open("NVIDIA H200");
  EXPECT_EQ(known.device().available_bytes, 1000);
  EXPECT_EQ(known.hardware.memory_bandwidth, builtin_profile("h200")->memory_bandwidth);
  EXPECT_EQ(known.why_no_estimate, "");
  for (const char* name : {"NVIDIA H100 PCIe", "NVIDIA L40S", "NVIDIA GH200 480GB"})
    EXPECT_NE(open(name).why_no_estimate, "") << name;
}

TEST(MemoryBreakdown, EachKindIsWhatTheParameterCountSays) {
  using enum MemoryKind;
  // A pipeline keeps whole weights and gradients: among its temporaries, or when it accumulates, in the
  // state.
  for (const int rounds : {1, 3}) {
    const auto job = plan(
        8,
        fmt::format("--parallelism.pipeline_parallel_degree=2 --training.global_batch_size={}", 8 * rounds));
    int64_t held = 0;
    for (const ParameterShard& shard : job->parallel().shards)
      held += shard.parameter.rows * shard.parameter.cols;
    const MemoryBreakdown memory = memory_breakdown(*job, 1000);
    EXPECT_EQ(memory.total(), job->state().bytes() + job->scratch_bytes() + 1000);
    EXPECT_EQ(memory[kWeights], (4 + 2) * held / 4);
    EXPECT_EQ(memory[kOptimizerState], 8 * held / 4);
    EXPECT_GT(memory[kActivations], 0);
    const double reached = rounds > 1 ? 1 : 0.9;  // the embedding's may not be alive at the fullest moment
    EXPECT_THAT(memory[kGatheredWeights],
                ::testing::AllOf(::testing::Ge(reached * 2 * held), ::testing::Le(2 * held)));
    EXPECT_THAT(memory[kGradients] - held,
                ::testing::AllOf(::testing::Ge(reached * 4 * held), ::testing::Le(4 * held)));
  }
}

TEST(Forecast, ThePeakIsThatOfTheFullestContextParallelRank) {
  for (const char* balancer : {"headtail", "none"}) {
    for (const char* mode : {"none", "full"}) {
      const std::string flags = fmt::format(
          "--training.seq_len=4096 --parallelism.context_parallel_degree=4 "
          "--parallelism.context_parallel_load_balancer={} --activation_checkpoint.mode={}",
          balancer, mode);
      const Forecast forecast = forecast_of(plan(4, flags)->config(), h100s(4));
      std::vector<int64_t> bytes;
      for (int rank = 0; rank < 4; ++rank) {
        const auto job = plan(4, flags, rank, kH100, forecast.config.memory_use);
        bytes.push_back(job->state().bytes() + job->scratch_bytes() +
                        cuda_workspace_of(*job, h100s(4).device()).own_bytes);
      }
      ASSERT_LT(std::ranges::min(bytes), std::ranges::max(bytes));
      EXPECT_EQ(forecast.peak_memory_bytes(), std::ranges::max(bytes));
    }
  }
}

TEST(Forecast, FlopsAreSixPerWeightAndTokenAndAttentionsCausalHalf) {
  const JobConfig config = config_of(
      "--model.flavor=8B --model.n_layers=4 --training.seq_len=1024 --training.batch_size=2 "
      "--training.global_batch_size=20 --activation_checkpoint.mode=none "
      "--parallelism.tensor_parallel_degree=2 --parallelism.pipeline_parallel_degree=2");
  const double weights = 4 * 4096.0 * (2 * 4096 + 2 * 1024 + 3 * 14336) + 4096.0 * 128256;
  const double attention = 4 * 2 * (2 + 5) * 4096 * 1025 / 2.0;
  EXPECT_DOUBLE_EQ(forecast_of(config, h100s(8)).flops(), 20 * 1024 * (6 * weights + attention));
}

TEST(Forecast, WithFreeLinksTheBubbleIsTheTextbooks) {
  Cluster cluster = h100s(4);
  cluster.hardware.node_bandwidth = 1e18;
  for (const auto& [schedule, loops] : {std::pair{"1f1b", 1}, {"interleaved_1f1b", 2}}) {
    const Forecast forecast = forecast_of(
        config_of("--model.flavor=8B --model.n_layers=8 --model.vocab_size=16 --training.seq_len=16384 "
                  "--training.batch_size=8 --activation_checkpoint.mode=none "
                  "--parallelism.pipeline_parallel_degree=4",
                  {fmt::format("--parallelism.pipeline_parallel_schedule={}", schedule)}),
        cluster);
    EXPECT_NEAR(forecast.mean_time().bubble / forecast.step_seconds, 3.0 / (8 * loops + 3), 0.01) << schedule;
  }
}

constexpr const char* kSearchedJob =
    "--model.flavor=8B --model.n_layers=4 --model.n_kv_heads=2 --model.vocab_size=32000 "
    "--training.seq_len=4096 "
    "--training.global_batch_size=4";

TEST(Search, FindsWhatPlanningEveryLayoutFinds) {
  const JobConfig config = config_of(kSearchedJob);
  const ModelArgs model = planned_model_args(config);
  Cluster cluster = resolve_cluster(config, 4, 2);
  std::vector<Forecast> all;
  for (const Layout& layout : list_layouts(config, model, 4))
    all.push_back(forecast_job(with_layout(config, layout), model, cluster));
  std::ranges::sort(all, {}, [](const Forecast& forecast) { return forecast.fullest().needed_bytes(); });
  ASSERT_GT(all.size(), 100);
  // With room for every layout, then for ever fewer.
  for (const size_t fitting : {all.size(), all.size() / 4, all.size() / 16}) {
    cluster.hardware.memory_bytes = static_cast<double>(all[fitting - 1].fullest().needed_bytes());
    double best = HUGE_VAL;
    for (const Forecast& roomy : all) {
      const Forecast forecast = forecast_job(roomy.config, model, cluster);
      if (forecast.fits()) best = std::min(best, forecast.step_seconds);
    }
    const SearchResult result = search_layouts(config, model, cluster, 4);
    ASSERT_FALSE(result.layouts.empty()) << fitting;
    EXPECT_LT(result.layouts.front().forecast.step_seconds, 1.02 * best) << fitting;
    for (const FoundLayout& found : result.layouts) EXPECT_TRUE(found.forecast.fits());
  }
}

TEST(Search, IsNoSlowerThanTheJobsOwnLayoutWithAutomaticRecomputation) {
  const JobConfig config = config_of("--model.flavor=8B --training.seq_len=32768 --training.batch_size=1");
  const Forecast own = forecast_of(config, h100s(8));
  ASSERT_GT(own.config.memory_use.recomputation, 0);
  const SearchResult result = search_layouts(config, planned_model_args(config), h100s(8), 8);
  ASSERT_FALSE(result.layouts.empty());
  EXPECT_LE(result.layouts.front().forecast.step_seconds, own.step_seconds);
  EXPECT_EQ(result.layouts.front().forecast.config.activation_checkpoint.mode, "auto");
}

TEST(Search, ListsNoLayoutThatValidationRulesOut) {
  const JobConfig config = config_of(kSearchedJob, {"--validation.enable", "--validation.seq_len=1022"});
  const ModelArgs model = planned_model_args(config);
  for (const Layout& layout : list_layouts(config, model, 4)) EXPECT_EQ(layout.dims.cp, 1);
  EXPECT_FALSE(search_layouts(config, model, h100s(4), 2).layouts.empty());
}

TEST(Search, ItsFlagsReplaceWhateverLayoutTheJobHad) {
  for (const char* own :
       {"--training.data_parallel_type=ddp --training.data_parallel_degree=4",
        "--experimental.pipeline_parallel_degree=2 --experimental.pipeline_parallel_microbatches=8 "
        "--experimental.pipeline_parallel_split_points=layers.1 --activation_checkpoint.mode=full",
        "--parallelism.module_fqns_per_model_part=tok_embeddings;layers.0 "
        "--parallelism.pipeline_parallel_first_stage_less_layers=2"}) {
    const std::string flags = fmt::format("{} {}", kSearchedJob, own);
    const JobConfig config = config_of(flags);
    const std::vector<Layout> layouts = list_layouts(config, planned_model_args(config), 4);
    for (size_t i = 0; i < layouts.size(); i += 7) {
      const JobConfig wanted = with_layout(config, layouts[i]);
      EXPECT_EQ(to_toml(config_of(flags, flags_between(config, wanted))), to_toml(wanted));
    }
  }
}

}  // namespace
}  // namespace titan::testing
