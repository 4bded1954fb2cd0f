// What tensor and context parallelism put into a rank's programs, and which layouts are refused.
#include <gmock/gmock.h>

#include <set>

#include "parallelisms/async_tensor_parallel.h"
#include "tests/parallelisms/plans.h"
#include "torchtitan_cpp/base/document_marks.h"
#include "torchtitan_cpp/base/error.h"

namespace titan::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

const std::string kTp4 = "--parallelism.tensor_parallel_degree=4 ";
const std::string kAsync = kTp4 + "--parallelism.enable_async_tensor_parallel ";

double flops(const JobPlan& job) { return flops_of(last_round(job), job.catalog()); }

// The tensor-parallel collectives of one block: their kind and type.
std::multiset<std::string> block_traffic(const JobPlan& job) {
  std::multiset<std::string> calls;
  for (const Node& node : job.parallel().units[1].chunks[0].graphs->steady.nodes) {
    if (const auto* call = std::get_if<Collective>(&node.work)) {
      calls.insert(fmt::format("{} {}", name_of(call->spec.kind), name_of(call->spec.segments[0].dtype)));
    }
  }
  return calls;
}

TEST(TensorParallel, ABlockGathersAndScattersTwiceEachWay) {
  const auto job = plan(4, kTp4);
  EXPECT_EQ(block_traffic(*job).count("all_gather bf16"), 4);
  EXPECT_EQ(block_traffic(*job).count("reduce_scatter bf16"), 4);
  EXPECT_EQ(block_traffic(*job).size(), 8);
  EXPECT_DOUBLE_EQ(flops(*job), flops(*plan(1, "")) / 4);
}

TEST(TensorParallel, GathersFloat8ButNeverScattersIt) {
  const auto calls = block_traffic(*plan(4, kTp4 + "--float8.enable_float8_linear"));
  EXPECT_EQ(calls.count("all_gather e4m3"), 2);
  EXPECT_EQ(calls.count("all_gather e5m2"), 2);
  EXPECT_EQ(calls.count("all_gather bf16"), 0);
  EXPECT_EQ(calls.count("reduce_scatter bf16"), 4);
  EXPECT_EQ(calls.count("all_reduce f32"), 4 + 7);  // an amax for each distinct input and each gradient
}

TEST(AsyncTensorParallel, RewritesEverySiteAndHidesAllButOnePieceOfEach) {
  for (const std::string mode :
       {"", "--float8.enable_float8_linear", "--float8.enable_float8_linear --float8.recipe_name=rowwise"}) {
    SCOPED_TRACE(mode);
    const auto plain = plan(4, kTp4 + mode);
    const auto async = plan(4, kAsync + mode);
    EXPECT_EQ(async->parallel().report.async_sites, 8);
    EXPECT_GT(async->parallel().report.compiled_units, 0);
    EXPECT_EQ(flops(*async), flops(*plain));
    const Program& program = last_round(*async);
    int pieces = 0;
    int exposed = 0;
    for (int i = 0; i < std::ssize(program.tasks); ++i) {
      const auto* call = std::get_if<Collective>(&async->catalog().at(program.tasks[i].entry).work);
      const bool in_block = program.labels[program.tasks[i].label].starts_with("layers.1 ");
      if (call == nullptr || !in_block || call->spec.kind == CollectiveKind::kAllReduce) continue;
      ++pieces;
      exposed += flops_hiding(i, program, async->catalog()) == 0 ? 1 : 0;
    }
    EXPECT_EQ(pieces, 8 * 4);
    EXPECT_LE(exposed, 8);
  }
}

TEST(AsyncTensorParallel, PiecesAreFewAndDivideTheTokens) {
  EXPECT_EQ(count_async_pieces(1024, 8), 8);
  EXPECT_EQ(count_async_pieces(1026, 8), 6);
  EXPECT_EQ(count_async_pieces(1001, 2), 7);
  EXPECT_EQ(count_async_pieces(1019, 2), 1);
  for (int degree = 2; degree <= 16; ++degree) {
    for (int64_t tokens = 1; tokens <= 2048; ++tokens) {
      const int pieces = count_async_pieces(tokens, degree);
      ASSERT_TRUE(tokens % pieces == 0 && pieces <= 4 * degree) << tokens << " tokens on " << degree;
    }
  }
}

TEST(ContextParallel, EachRankDoesItsShareOfTheFlopsAndNoMore) {
  const double whole = flops(*plan(1, ""));
  const std::string cp = "--parallelism.context_parallel_degree=3";
  for (int rank = 0; rank < 3; ++rank) EXPECT_DOUBLE_EQ(flops(*plan(3, cp, rank)), whole / 3);
  EXPECT_GT(flops(*plan(3, cp + " --parallelism.context_parallel_load_balancer=none", 2)), whole / 3);
  EXPECT_LT(plan(3, cp)->state().bytes(), plan(1, "")->state().bytes() * 35 / 100);
}

TEST(DocumentMask, StartsAfterEachEndAndRejectsTooManyDocuments) {
  const auto batch = [](int64_t max_documents) {
    std::vector<int32_t> sample = {5, 9, 5, 5, 9, 5, 9};
    DocumentMarks{9}.flag(sample);
    return batch_of({sample}, {.seq_len = 6, .max_documents = max_documents});
  };
  EXPECT_THAT(batch(3).first_keys, ElementsAre(0, 0, 2, 2, 2, 5));
  EXPECT_THAT(batch(3).positions, ElementsAre(0, 1, 0, 1, 2, 0));
  EXPECT_THAT(batch(0).positions, ElementsAre(0, 1, 2, 3, 4, 5));
  EXPECT_THAT([&] { batch(2); }, ThrowsMessage<Error>(HasSubstr("max_documents_per_sequence")));
}

TEST(Mesh, TensorParallelRanksAreNeighbours) {
  const DeviceMesh mesh(DeviceKind::kCpu, {.pp = 2, .dp_replicate = 2, .dp_shard = 3, .cp = 2, .tp = 4},
                        48 + 24 + 16 + 4 + 3);
  EXPECT_EQ(mesh.leader_of(Channel::kTensor), 92);
  EXPECT_THAT((std::array{mesh.pp_rank(), mesh.dp_rank(), mesh.cp_rank(), mesh.tp_rank()}),
              ElementsAre(1, 5, 1, 3));
  EXPECT_EQ(mesh.rank_in(Channel::kGather), 5);
  EXPECT_EQ(mesh.rank_in(Channel::kReplica), 1);
}

TEST(Layout, IsRefusedWithTheNumbersAndTheNearestThatWork) {
  const auto expect_refused = [](int ranks, const std::string& flags, const char* cause, const char* remedy) {
    EXPECT_THAT([&] { plan(ranks, flags); },
                ThrowsMessage<Refusal>(AllOf(HasSubstr(cause), HasSubstr(remedy))));
  };
  expect_refused(4, "--parallelism.tensor_parallel_degree=3",
                 "tensor_parallel_degree = 3 does not divide the job's 4",
                 ":\n  pp=1 dp_replicate=1 dp_shard=1 cp=1 tp=4");
  expect_refused(6, "--parallelism.tensor_parallel_degree=3", "16 heads",
                 ":\n  pp=1 dp_replicate=1 dp_shard=3 cp=1 tp=2");
  expect_refused(5, "--parallelism.context_parallel_degree=5", "a multiple of 10, not 96", "dp_shard=5");
  expect_refused(4, "--parallelism.data_parallel_shard_degree=2", "does not equal the job's 4",
                 "dp_replicate=2 dp_shard=2");
  expect_refused(4, "--training.global_batch_size=12", "global_batch_size = 12", "dp_shard=2");
  expect_refused(1, "--training.global_batch_size=3", "global_batch_size = 3", "No layout");
}

}  // namespace
}  // namespace titan::testing
