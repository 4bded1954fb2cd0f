// What FSDP2, DDP and float8 put into a rank's programs.
#include <gmock/gmock.h>

#include "tests/parallelisms/plans.h"
#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/train/verify_job.h"

namespace titan::testing {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

const std::string kFloat8 = "--float8.enable_float8_linear ";
const std::string kFloat8Gather = kFloat8 + "--float8.enable_fsdp_float8_all_gather ";
constexpr double kOneLinear = 2.0 * 192 * 256 * 256;

TEST(Fsdp, GathersAndReducesOncePerUnitAndPass) {
  // Six units forward. Backward: the head is done, the last block was kept, and the embedding reads no
  // weight.
  EXPECT_EQ(count_on(Channel::kGather, last_round(*plan(4, ""))), 6 + 3);
  EXPECT_EQ(
      count_on(Channel::kGather, last_round(*plan(4, "--parallelism.fsdp_reshard_after_forward=always"))),
      6 + 4);
  EXPECT_EQ(
      count_on(Channel::kGather, last_round(*plan(4, "--parallelism.fsdp_reshard_after_forward=never"))), 6);
  EXPECT_EQ(count_on(Channel::kReduce, last_round(*plan(4, ""))), 6);
}

TEST(Fsdp, InAPipelineGathersAndReducesOncePerStepUnderAccumulation) {
  const auto job = plan(4, "--parallelism.pipeline_parallel_degree=2 --training.global_batch_size=12");
  ASSERT_EQ(job->rounds(), 3);
  const int64_t units = std::ssize(job->parallel().units);
  for (const int round : {0, 1, 2}) {
    EXPECT_EQ(count_on(Channel::kGather, job->round_program(round, false)), round == 0 ? units : 0);
    EXPECT_EQ(count_on(Channel::kReduce, job->round_program(round, false)), round == 2 ? units : 0);
  }
}

TEST(Fsdp, WithRoomGathersTransposesAndReducesTheEmbeddingOncePerStep) {
  const auto job = plan(4, kFloat8 + "--training.global_batch_size=24", 0, kH100, {0, true, true});
  ASSERT_EQ(job->rounds(), 3);
  for (const int round : {0, 1, 2}) {
    const Program& program = job->round_program(round, false);
    const auto transposes = std::ranges::count_if(
        program.tasks, [&](const Task& task) { return job->catalog().at(task.entry).name == "transpose"; });
    EXPECT_EQ(count_on(Channel::kGather, program), round == 0 ? 6 : 0);
    EXPECT_EQ(transposes, round == 0 ? 4 * 7 : 0);
    EXPECT_EQ(count_on(Channel::kReduce, program), round == 2 ? 6 : 5);
  }
}

TEST(Fsdp, ReducesHalfTheBytesInBFloat16) {
  const std::string replicas = "--parallelism.data_parallel_replicate_degree=2 ";
  const auto narrow = plan(4, replicas + "--training.mixed_precision_reduce=bfloat16");
  for (const CollectiveKind kind : {CollectiveKind::kReduceScatter, CollectiveKind::kAllReduce})
    EXPECT_EQ(2 * bytes_of(kind, *narrow), bytes_of(kind, *plan(4, replicas)));
}

TEST(Fsdp, HidesAllButTheFirstGathersAndTheLastReductions) {
  for (const char* flags :
       {"", "--training.compile --training.global_batch_size=16 --activation_checkpoint.mode=full"}) {
    EXPECT_EQ(count_exposed(Channel::kGather, *plan(4, flags), kOneLinear),
              2);  // the embedding has no matmul
    EXPECT_EQ(count_exposed(Channel::kReduce, *plan(4, flags), kOneLinear), 2);
  }
}

TEST(Fsdp, MemoryFallsWithTheRankCount) {
  const std::string model = "--model.flavor=8B --model.n_layers=32";
  const auto one = plan(1, model);
  EXPECT_EQ(one->model().parameter_count(), 8030261248);
  for (const int ranks : {3, 8, 64}) {
    const auto sharded = plan(ranks, model, ranks - 1);
    EXPECT_NEAR(static_cast<double>(sharded->state().bytes()) * ranks / one->state().bytes(), 1, 0.01);
    // The head's weights and gradients, and a few blocks': far less than the model.
    EXPECT_LT(sharded->scratch_bytes() - one->scratch_bytes(), int64_t{5} << 30);
  }
}

TEST(Replicas, ReduceOncePerStepAndBehindTheBackwardPass) {
  for (const int ranks : {2, 4}) {
    const auto job =
        plan(ranks, "--parallelism.data_parallel_replicate_degree=2 --training.global_batch_size=24");
    EXPECT_EQ(count_on(Channel::kReplica, job->round_program(0, false)), 0);
    EXPECT_EQ(count_on(Channel::kReplica, job->round_program(1, false)), 0);
    EXPECT_EQ(count_on(Channel::kReplica, last_round(*job)), 6);
    EXPECT_EQ(bytes_of(CollectiveKind::kAllReduce, *job), job->model().parameter_count() * 4 / (ranks / 2));
    EXPECT_LE(count_exposed(Channel::kReplica, *job, kOneLinear), 3);
  }
}

TEST(Precision, IsTheConfigsOnEveryLayout) {
  for (const auto& [ranks, flags] : {std::pair{1, ""},
                                     {2, ""},
                                     {2, "--parallelism.tensor_parallel_degree=2"},
                                     {2, "--training.data_parallel_type=ddp"}}) {
    const auto job = plan(ranks, flags);
    for (const CatalogEntry& entry : job->catalog().entries()) {
      if (const auto* matmul = kernel_as<MatmulSpec>(entry.work)) {
        EXPECT_EQ(matmul->a_dtype, DType::kBFloat16);
        EXPECT_EQ(matmul->out_dtype, matmul->transpose_a ? DType::kFloat32 : DType::kBFloat16);
      }
    }
  }
}

TEST(Loss, NeverHoldsTheFullLogits) {
  const auto job =
      plan(1, "--model.vocab_size=128256 --model.n_layers=1 --training.batch_size=3 --training.seq_len=8192");
  EXPECT_LT(job->scratch_bytes(), int64_t{3} * 8192 * 128256 * 2 / 4);
}

TEST(Recomputation, PerOpAlwaysRepeatsTheLinearsThatAreNamedOrShapedLikeThem) {
  const auto flops = [](const std::string& names) {
    const auto job =
        plan(1,
             "--activation_checkpoint.mode=selective --activation_checkpoint.selective_ac_option=op "
             "--activation_checkpoint.per_op_sac_force_recompute_mm_shapes_by_fqns=" +
                 names);
    return flops_of(last_round(*job), job->catalog());
  };
  // A block repeats wk, wo and w3 by turns. With all four of one shape named, w3's turn stays.
  EXPECT_EQ(flops("attention.wq") - flops(""), 4 * 2 * kOneLinear);
  EXPECT_EQ(flops("layers.2.attention.wv") - flops("moe.router.gate"), 2 * kOneLinear);
  EXPECT_THAT([&] { flops("attention.wz"); }, ThrowsMessage<Refusal>(HasSubstr("attention.wz")));
}

TEST(Recomputation, TradesFlopsForMemory) {
  std::vector<std::pair<double, int64_t>> costs;
  for (const char* mode :
       {"none", "selective", "selective --activation_checkpoint.selective_ac_option=op", "full"}) {
    const auto job = plan(1, std::string("--model.n_layers=16 --activation_checkpoint.mode=") + mode);
    costs.emplace_back(flops_of(last_round(*job), job->catalog()), job->scratch_bytes());
  }
  for (const int partial : {1, 2}) {
    EXPECT_TRUE(costs[0].first < costs[partial].first && costs[partial].first < costs[3].first);
    EXPECT_TRUE(costs[0].second * 2 / 3 > costs[partial].second && costs[partial].second > costs[3].second);
  }
}

TEST(Float8, SwapsEveryLinearButTheOutput) {
  const auto job = plan(2, kFloat8Gather + "--training.compile");
  EXPECT_EQ(job->float8().linears().size(), 4 * 7);
  int scaled = 0;
  for (const Task& task : last_round(*job).tasks) {
    const auto* matmul = kernel_as<MatmulSpec>(job->catalog().at(task.entry).work);
    if (matmul == nullptr) continue;
    const bool in_head = last_round(*job).labels[task.label].starts_with("output");
    EXPECT_NE(is_float8(matmul->a_dtype) && is_float8(matmul->b_dtype), in_head);
    scaled += in_head ? 0 : 1;
  }
  EXPECT_EQ(scaled, 4 * 7 * 3);
  EXPECT_EQ(plan(2, kFloat8 + "--float8.include_output")->float8().linears().size(), 4 * 7 + 1);
}

TEST(Float8, GathersBytesAndPrecomputesScalesWithOneAllReduce) {
  EXPECT_LT(bytes_of(CollectiveKind::kAllGather, *plan(4, kFloat8)),
            bytes_of(CollectiveKind::kAllGather,
                     *plan(4, kFloat8 + "--float8.enable_fsdp_float8_all_gather=false")) *
                52 / 100);
  const auto all_reduces = [](const std::string& flags) {
    const auto job = plan(4, flags);
    Traffic traffic = traffic_of(job->update_program(), job->catalog());
    traffic += traffic_of(last_round(*job), job->catalog());
    return traffic.calls.at(static_cast<size_t>(CollectiveKind::kAllReduce)) - 1;  // less the gradient norm's
  };
  EXPECT_EQ(all_reduces(kFloat8 + "--float8.precompute_float8_dynamic_scale_for_fsdp=false"), 4);
  EXPECT_EQ(all_reduces(kFloat8), 1);
  EXPECT_EQ(
      all_reduces(kFloat8Gather + "--float8.scaling_type_weight=delayed --float8.scaling_type_input=delayed"),
      1);
}

TEST(Float8, ResidentWeightsAreCastOncePerStep) {
  const auto job = plan(1, kFloat8);
  for (const ParameterShard& shard : job->parallel().shards) {
    const bool in_block_linear = shard.parameter.name.starts_with("layers.") && !shard.parameter.is_vector();
    EXPECT_EQ(shard.gathered.shape.dtype, in_block_linear ? DType::kFloat8E4M3 : DType::kBFloat16);
  }
}

TEST(Float8, FiltersAndOddSizesStayInHighPrecision) {
  EXPECT_EQ(plan(1, kFloat8 + "--float8.filter_fqns=output,layers.0.,wk")->float8().linears().size(), 3 * 6);
  EXPECT_EQ(plan(1, kFloat8 + "--model.flavor=8B --float8.filter_fqns=auto_filter_small_kn")
                ->float8()
                .linears()
                .size(),
            4 * 5);
  const auto odd = plan(1, kFloat8 + "--model.ffn_dim=100");
  EXPECT_EQ(odd->float8().linears().size(), 4 * 4);
  EXPECT_THAT(odd->float8().notes(), Contains(HasSubstr("layers.3.feed_forward.w2 (256 x 100)")));
}

TEST(Float8, RefusesWhatCannotWork) {
  const auto refusal = [](const char* words) { return ThrowsMessage<Refusal>(HasSubstr(words)); };
  EXPECT_THAT([] { plan(1, kFloat8 + "--float8.filter_fqns=lm_head"); }, refusal("lm_head"));
  EXPECT_THAT([] { plan(2, kFloat8Gather + "--float8.recipe_name=rowwise"); },
              refusal("enable_fsdp_float8_all_gather"));
  EXPECT_THAT([] { plan(1, kFloat8 + "--float8.recipe_name=rowwise --float8.scaling_type_input=delayed"); },
              refusal("delayed"));
  const DeviceInfo a100{.kind = DeviceKind::kCuda, .name = "A100"};
  EXPECT_THAT([&] { plan(1, kFloat8, 0, a100); }, refusal("float8.emulate"));
  EXPECT_THAT(plan(1, kFloat8 + "--float8.emulate", 0, a100)->float8().notes(),
              Contains(HasSubstr("numerics")));
}

TEST(Compile, FusesTheChosenComponentsAndEachDistinctBlockOnce) {
  const auto report = [](const std::string& flags) { return plan(2, flags)->parallel().report; };
  EXPECT_EQ(report("").compiled_units, 0);
  EXPECT_EQ(report("--training.compile --compile.components=model,embedding,loss --model.tie_embeddings")
                .compiled_units,
            6);
  const PassReport blocks = report(kFloat8 + "--training.compile --compile.components=model");
  EXPECT_EQ(blocks.compiled_units, 4);
  EXPECT_EQ(blocks.compiled_graphs, 1);
  EXPECT_LT(blocks.kernels_after, blocks.kernels_before * 2 / 3);
}

TEST(Plan, The405BOn512RanksIsSoundAndFitsAnH100) {
  const auto job =
      plan(512,
           "--model.flavor=405B --model.n_layers=126 --training.seq_len=8192 --training.batch_size=1 "
           "--parallelism.tensor_parallel_degree=8 --activation_checkpoint.mode=full --training.compile",
           511);
  EXPECT_EQ(job->model().parameter_count(), 405853388800);
  EXPECT_GT(job->state().bytes(), 405853388800 * 16 / 512);
  EXPECT_LT(job->state().bytes() + job->scratch_bytes(), int64_t{79} << 30);
  for (const Program& program : job->programs()) verify_memory(program, job->catalog(), job->state());
}

}  // namespace
}  // namespace titan::testing
