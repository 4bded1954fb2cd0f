// What the options and a CSV file make of a model, and what is refused.
#include <random>

#include "parallelisms/pipeline_csv.h"
#include "parallelisms/pipeline_llama.h"
#include "parallelisms/pipeline_orders.h"
#include "parallelisms/pipeline_split.h"
#include "tests/config/load.h"
#include "torchtitan_cpp/models/costs.h"

namespace titan {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using testing::expect_refusal;
using ::testing::HasSubstr;

// Its head costs about a tenth of a block.
const ModelArgs kSmall =
    resolve_model_args({.model = {.dim = 64, .n_layers = 8, .n_heads = 4, .ffn_dim = 256}}, 100);
const ModelArgs kLlama1B = resolve_model_args({.model = {.flavor = "1B"}}, 0);

// `options` are lines of [parallelism], with P_ for pipeline_parallel_.
JobConfig config_with(std::string options, int batch_size = 8) {
  for (size_t at = 0; (at = options.find("P_")) != std::string::npos;)
    options.replace(at, 2, "pipeline_parallel_");
  return testing::load(fmt::format(
      "[training]\nbatch_size = {}\nseq_len = 64\n[activation_checkpoint]\nmode = 'none'\n[parallelism]\n{}",
      batch_size, options));
}

Pipeline split(const std::string& options, int degree, const ModelArgs& args = kSmall) {
  Model model = build_model(args, {.seq_len = 64});
  const ParallelDims dims{.pp = degree};
  return pipeline_llama(model, DeviceMesh(DeviceKind::kCpu, dims, 0), dims, config_with(options));
}

TEST(Split, FollowsPointsOrModules) {
  EXPECT_THAT(split("P_split_points = ['layers.3']", 2).stage_starts, ElementsAre(0, 4, 10));
  EXPECT_THAT(split("P_split_points = ['layers.0', 'norm']\nP_split_mode = 'tracer'", 3).stage_starts,
              ElementsAre(0, 1, 9, 10));
  ModelArgs three = kSmall;
  three.n_layers = 3;
  EXPECT_THAT(split("module_fqns_per_model_part = [['tok_embeddings', 'layers.0'], "
                    "['layers.1', 'layers.2', 'norm', 'output']]",
                    2, three)
                  .stage_starts,
              ElementsAre(0, 2, 5));
}

TEST(Split, CountsLayersPerStageWithTheEmbeddingAndTheOutput) {
  EXPECT_THAT(split("P_schedule = 'Interleaved1F1B'\nP_layers_per_stage = 3", 2, kLlama1B).stage_starts,
              ElementsAre(0, 3, 6, 9, 12, 15, 18));
  EXPECT_THAT(split("P_layers_per_stage = 5\nP_first_stage_less_layers = 0\nP_last_stage_less_layers = 2", 2)
                  .stage_starts,
              ElementsAre(0, 6, 10));
}

TEST(Split, WeighsTheOutputByItsCost) {
  EXPECT_THAT(split("", 2).stage_starts, ElementsAre(0, 5, 10));
  // The output has the weights of 4.3 blocks, so each rank gets about five blocks' work.
  EXPECT_THAT(split("", 4, kLlama1B).stage_starts, ElementsAre(0, 6, 11, 16, 18));
  EXPECT_THAT(split("P_last_stage_less_layers = 0", 4, kLlama1B).stage_starts, ElementsAre(0, 5, 9, 13, 18));
}

// The least load of the busiest rank, over every way to give `units` to the stages from `stage` on.
int lightest_split(const std::vector<int>& weights, const std::vector<int>& rank_of_stage, size_t stage,
                   size_t unit, std::vector<int> loads) {
  if (stage == rank_of_stage.size()) return unit == weights.size() ? std::ranges::max(loads) : 1 << 30;
  int best = 1 << 30;
  while (unit < weights.size()) {
    loads[rank_of_stage[stage]] += weights[unit++];
    best = std::min(best, lightest_split(weights, rank_of_stage, stage + 1, unit, loads));
  }
  return best;
}

TEST(Split, LoadsTheBusiestRankNoMoreThanAnyOtherSplit) {
  std::mt19937 random(2);
  const auto draw = [&](int low, int high) { return std::uniform_int_distribution(low, high)(random); };
  for (int trial = 0; trial < 200; ++trial) {
    const NamedSchedule& named = named_schedules()[draw(0, static_cast<int>(named_schedules().size()) - 1)];
    const PipelineShape shape{draw(2, 3), named.default_stages_per_rank};
    const std::vector<int> rank_of_stage =
        time_actions(named.orders(shape), std::vector<StageCost>(shape.ranks * shape.stages_per_rank))
            .rank_of_stage;
    ModelArgs args = kSmall;
    args.n_layers = draw(4, 11);
    std::vector<int> weights(args.n_layers + 2, 1);
    JobConfig config;
    config.parallelism.pipeline_parallel_first_stage_less_layers = weights.front() = draw(0, 2);
    config.parallelism.pipeline_parallel_last_stage_less_layers = weights.back() = draw(0, 5);

    const std::vector<int> starts = balance_stages(config, args, rank_of_stage);
    ASSERT_EQ(starts.back(), weights.size());
    std::vector<int> loads(shape.ranks);
    for (size_t stage = 0; stage < rank_of_stage.size(); ++stage) {
      ASSERT_LT(starts[stage], starts[stage + 1]);
      for (int unit = starts[stage]; unit < starts[stage + 1]; ++unit)
        loads[rank_of_stage[stage]] += weights[unit];
    }
    EXPECT_EQ(std::ranges::max(loads),
              lightest_split(weights, rank_of_stage, 0, 0, std::vector<int>(shape.ranks)));
  }
}

TEST(Split, IsLoggedWithTheBubble) {
  EXPECT_THAT(
      split("P_schedule = 'ZBVZeroBubble'\nP_microbatches = 4\n"
            "P_split_points = ['layers.0', 'layers.1', 'layers.5']\nP_last_stage_less_layers = 1",
            2)
          .notes,
      ElementsAre(HasSubstr("zbv_zero_bubble with 4 stages and 4 microbatches of 1; bubble 4.0% with equal"),
                  "Stage 0 on pipeline rank 0: tok_embeddings", "Stage 1 on pipeline rank 1: layers.0",
                  "Stage 2 on pipeline rank 1: layers.1-4",
                  "Stage 3 on pipeline rank 0: layers.5-7, norm, output",
                  HasSubstr("no effect while parallelism.pipeline_parallel_split_points")));
}

TEST(Microbatches, ComeByCountOrBySize) {
  EXPECT_EQ(count_microbatches(config_with(""), 2), 8);
  EXPECT_EQ(count_microbatches(config_with("P_microbatches = 2"), 4), 2);
  EXPECT_EQ(count_microbatches(config_with("P_microbatch_size = 2"), 2), 4);
  EXPECT_EQ(count_microbatches(config_with("P_microbatch_size = 2\nP_microbatches = 4"), 2), 4);
  EXPECT_EQ(count_microbatches(config_with("P_microbatches = 5"), 1), 1);
}

TEST(Faults, NameTheOptionAndTheNumbers) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"P_microbatches = 5", "batch_size = 8 cannot be cut into equal microbatches"},
      {"P_microbatch_size = 3", "pipeline_parallel_microbatch_size = 3"},
      {"P_microbatch_size = 2\nP_microbatches = 2", "gives 4; set only one"},
      {"P_schedule = 'DualPipeV'", "not supported"},
      {"P_schedule = 'PipelineScheduleMulti'", "pipeline_parallel_schedule_csv"},
      {"P_schedule_csv = 'no/such.csv'", "no/such.csv"},
      {"P_split_points = ['layers.8']", "layers.0 to layers.7"},
      {"P_split_points = ['tok_embeddings']", "has \"tok_embeddings\""},
      {"P_split_points = ['layers.4', 'layers.4']", "each once, in order"},
      {"P_split_points = ['layers.2', 'layers.4', 'layers.6']", "gives 4 stages, but the schedule 1f1b"},
      {"P_schedule = 'interleaved_1f1b'\nP_split_points = ['layers.2', 'layers.4']", "a multiple of 2"},
      {"P_schedule = 'ZBVZeroBubble'\nP_split_points = ['layers.2']", "needs 4"},
      {"P_split_points = ['layers.2']\nP_layers_per_stage = 5", "set only one"},
      {"P_layers_per_stage = 4", "layers_per_stage gives 3 stages"},
      {"P_layers_per_stage = 1\nP_last_stage_less_layers = 3", "gives 12 stages, more than the 8 layers"},
      {"module_fqns_per_model_part = [['tok_embeddings'], ['layers.1']]", "where \"layers.0\" belongs"},
      {"module_fqns_per_model_part = [['tok_embeddings'], ['layers.0']]", "lacks \"layers.1\""},
      {"module_fqns_per_model_part = [['tok_embeddings'], []]", "leaves stage 1 empty"},
  };
  for (const auto& [options, words] : cases) {
    EXPECT_THAT(find_pipeline_fault(config_with(options), kSmall, 2), HasSubstr(words));
    EXPECT_EQ(find_pipeline_fault(config_with(options), kSmall, 1), "");
  }
  EXPECT_EQ(find_pipeline_fault(config_with(""), kSmall, 10), "");
  EXPECT_THAT(find_pipeline_fault(config_with(""), kSmall, 11), HasSubstr("11 stages"));
  EXPECT_THAT(find_pipeline_fault(config_with("", 4096), kSmall, 2), HasSubstr("at most 1024 microbatches"));
  ModelArgs one = kSmall;
  one.n_layers = 1;
  const std::string parts = "module_fqns_per_model_part = [['tok_embeddings', 'layers.0', 'norm'], ['output'";
  EXPECT_THAT(find_pipeline_fault(config_with(parts + "]]"), one, 2), HasSubstr("parts norm from output"));
  EXPECT_THAT(find_pipeline_fault(config_with(parts + ", 'x']]"), one, 2), HasSubstr("after \"output\""));
}

class Csv : public ::testing::Test {
 protected:
  std::string file(const std::string& text) const { return testing::write_file(folder_, "order.csv", text); }
  std::string option(const std::string& text) const { return "P_schedule_csv = '" + file(text) + "'\n"; }

 private:
  testing::TemporaryFolder folder_;
};

TEST_F(Csv, ReadsBackEveryNamedScheduleAsASpreadsheetWritesIt) {
  for (const NamedSchedule& named : named_schedules()) {
    const ActionOrders orders = named.orders({3, named.default_stages_per_rank, 11});
    std::string text = "\xEF\xBB\xBF";
    for (const std::vector<Action>& order : orders) {
      for (const Action& action : order) text += fmt::format(", \"{}\",", describe(action));
      text += "\r\n";
    }
    const CsvSchedule read = read_schedule_csv(file(text), 3);
    EXPECT_TRUE(read.orders == orders) << named.name;
    EXPECT_EQ(read.microbatches, 11);
    EXPECT_EQ(read.stages, 3 * named.default_stages_per_rank);
  }
}

TEST_F(Csv, MayHaveAnyUsualSeparatorLineEndOrCase) {
  for (const char* text :
       {"0f0;0f1;0b0;0b1\r\n1f0;1b0;1f1;1b1\r\n;;;\r\n", "0F0\t0F1\t0B0\t0B1\r1F0\t1B0\t1F1\t1B1",
        "sep=|\n\"0F0\"|0F1||0B0|0B1\n1F0|1B0|1F1|1B1"}) {
    const std::string csv = option(text);
    EXPECT_THAT(split(csv, 2).schedule.rank_of_stage, ElementsAre(0, 1)) << text;
    EXPECT_EQ(count_microbatches(config_with(csv), 2), 2) << text;
  }
}

TEST_F(Csv, GivesTheStagesTheirRanksAndTheMicrobatches) {
  const std::string csv = option("1F0,1F1,1B1,1I0,1W0\n0F0,0F1,2F1,2F0,2B1,2B0,0B1,0B0");
  const Pipeline pipeline = split(csv + "P_schedule = 'gpipe'", 2);
  EXPECT_THAT(pipeline.schedule.rank_of_stage, ElementsAre(1, 0, 1));
  EXPECT_THAT(pipeline.notes,
              Contains(HasSubstr("no effect while parallelism.pipeline_parallel_schedule_csv")));
  EXPECT_EQ(count_microbatches(config_with(csv), 2), 2);
  const auto fault = [&](const std::string& more, int batch_size) {
    return find_pipeline_fault(config_with(csv + more, batch_size), kSmall, 2);
  };
  EXPECT_THAT(fault("P_microbatches = 4", 8), HasSubstr("(microbatches 0 to 1) gives 2"));
  EXPECT_THAT(fault("", 3), HasSubstr("batch_size = 3 cannot be cut"));
  EXPECT_THAT(fault("P_split_points = ['layers.4']", 8), HasSubstr("schedule_csv has 3"));
}

TEST_F(Csv, AWrongOneIsRefusedNamingTheRankAndTheAction) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"0F0,0B0", "each of 1 ranks"},
      {"0F0,0B0\n,,", "each of 1 ranks"},
      {"0F0,0B0\n1F0,1X0", "rank 1's \"1X0\" is not an action"},
      {"0F0,0SEND_F0,0B0\n1F0,1B0", "rank 0's \"0SEND_F0\" is not an action"},
      {"0F-1,0B0\n1F0,1B0", "\"0F-1\" is not"},
      {"0F99999999999,0B0\n1F0,1B0", "\"0F99999999999\" is not"},
      {"0F0,0B0\n1F0,1F0,1B0", "rank 1 has 1F0 twice"},
      {"0F0\n1F0,1B0,0B0", "rank 1 has 0B0, but stage 0 is on rank 0"},
      {"0F0,0B0\n2F0,2B0", "rank 1 has stage 2, but no rank has stage 1"},
      {"0F0,0F1,0B0,0B1\n1F0,1B0", "rank 1 lacks 1F1"},
      {"0F0\n1F0,1B0", "rank 0 lacks 0B0"},
      {"0F0,0I0\n1F0,1B0", "rank 0 lacks 0W0"},
      {"0F0,0W0\n1F0,1B0", "rank 0 lacks 0I0"},
      {"0F0,0B0,0W0\n1F0,1B0", "rank 0 has both 0B0 and 0W0"},
      {"0F0,0W0,0I0\n1F0,1B0", "rank 0's 0W0 needs rank 0's 0I0 first"},
      {"0F0,0B0\n1B0,1F0", "rank 1's 1B0 needs rank 1's 1F0 first"},
      {"0F0,0B0,0F1,0B1\n1F0,1F1,1B0,1B1",
       "deadlock: rank 0's 0B0 needs rank 1's 1B0 first; rank 1's 1F1 needs rank 0's 0F1 first"},
  };
  for (const auto& [text, words] : cases) {
    const std::string path = file(text);
    expect_refusal([&] { read_schedule_csv(path, 2); }, {words, path});
  }
}

}  // namespace
}  // namespace titan
