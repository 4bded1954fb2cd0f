#include <cmath>
#include <filesystem>

#include "tests/config/load.h"
#include "torchtitan_cpp/config/changes.h"

namespace titan::testing {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Pair;
using Strings = std::vector<std::string>;

void expect_bad_flags(const Strings& flags, std::initializer_list<std::string> words) {
  expect_refusal([&] { load_flags(flags); }, words);
}

void expect_bad_file(const std::string& toml, std::initializer_list<std::string> words) {
  expect_refusal([&] { load(toml); }, words);
}

TEST(Flags, BooleansTakeEveryForm) {
  EXPECT_TRUE(load_flags({"--training.compile", "--training.steps", "3"}).training.compile);
  EXPECT_TRUE(load_flags({"--training.compile", "True"}).training.compile);
  for (const char* off : {"--training.compile=false", "--training.no-compile", "--compile.no_enable"}) {
    EXPECT_FALSE(load("training.compile = true", {off}).training.compile) << off;
  }
  EXPECT_TRUE(load("training.enable_loss_parallel = false", {"--parallelism.no-disable-loss-parallel"})
                  .parallelism.enable_loss_parallel);
}

TEST(Flags, TheLastOneWinsUnderAnySpelling) {
  EXPECT_EQ(load_flags({"--training.batch_size=2", "--training.local-batch-size", "3"}).training.batch_size,
            3);
  EXPECT_EQ(load_flags({"--training.local_batch_size=3", "--training.batch_size=2"}).training.batch_size, 2);
}

TEST(Flags, ValuesAreReadAsPeopleTypeThem) {
  const JobConfig config = load_flags({"--training.steps=10_000", "--training.global_batch_size", "-1",
                                       "--training.max_norm=inf", "--optimizer.lr=0", "--optimizer.name=adam",
                                       "--compile.components", "model,", "Loss", "--job.description=a=b-c"});
  EXPECT_EQ(config.training.steps, 10000);
  EXPECT_EQ(config.training.global_batch_size, -1);
  EXPECT_TRUE(std::isinf(config.training.max_norm));
  EXPECT_EQ(config.optimizer.lr, 0);
  EXPECT_EQ(config.optimizer.name, "Adam");
  EXPECT_THAT(config.compile.components, ElementsAre("model", "loss"));
  EXPECT_EQ(config.job.description, "a=b-c");
  EXPECT_TRUE(std::isinf(load(to_toml(config)).training.max_norm));
}

TEST(Flags, MistakesAreNamed) {
  expect_bad_flags({"--training.seq_lenn=32"}, {"--training.seq_lenn", "nearest is --training.seq_len"});
  expect_bad_flags({"--training.batch=3"}, {"nearest is --training.batch_size"});
  expect_bad_flags({"--lr", "3"}, {"nearest is --optimizer.lr"});
  expect_bad_flags({"--training.seq_len=-4"}, {"--training.seq_len must be from 1", "-4"});
  expect_bad_flags({"--training.steps=1e3"}, {"--training.steps must be an integer"});
  expect_bad_flags({"--training.steps=99999999999999999999"}, {"--training.steps"});
  expect_bad_flags({"--training.steps", "--training.compile"}, {"--training.steps needs a value"});
  expect_bad_flags({"--training.steps=3", "training.compile"}, {"one value", "training.compile"});
  expect_bad_flags({"--training.compile=maybe"}, {"true or false", "maybe"});
  expect_bad_flags({"--training.no-steps"}, {"not a boolean"});
  expect_bad_flags({"--optimizer.lr=nan"}, {"--optimizer.lr"});
  expect_bad_flags({"--optimizer.beta2=1"}, {"below 1"});
  expect_bad_flags({"--job.device=tpu"}, {"auto, cuda or cpu", "tpu"});
  expect_bad_flags({"--activation_checkpoint.selective_ac_option=0"}, {"op or a positive integer"});
  expect_bad_flags({"job.toml"}, {"job.toml", "--job.config_file"});
  expect_bad_flags({"--job.config_file=no/such.toml"}, {"no/such.toml"});
  expect_bad_flags({"--parallelism.data_parallel_replicate_degree=-1"}, {"both -1"});
}

TEST(Flags, OtherTrainersNamesAreAnsweredWithOurs) {
  expect_bad_flags({"--learning_rate=1e-4"}, {"use --optimizer.lr"});
  expect_bad_flags({"--training.gradient_accumulation_steps=4"},
                   {"use --training.global_batch_size", "times"});
  expect_bad_flags({"--tensor-model-parallel-size", "2"}, {"use --parallelism.tensor_parallel_degree"});
  expect_bad_flags({"--module", "llama3", "--config", "llama3_8b"},
                   {"--module is not", "use --job.config_file"});
  expect_bad_file("[model]\nlora_rank = 8", {"use lora.rank"});
}

TEST(Flags, NothingIsSuggestedForWhatIsLikeNoOption) {
  for (const std::string flag : {"--label_smoothing_factor", "--training.dropout", "--x", "--push_to_hub"})
    expect_bad_flags({flag}, {flag + " is not an option\n"});
}

TEST(File, EveryFaultIsNamedWithItsLine) {
  expect_bad_file("[training]\nseq_lenn = 3\ncompile = \"false\"\nlr = 0.1\n[fork.extras]\nkey = 1\n",
                  {"4 faults", "job.toml:2: training.seq_lenn", "nearest is training.seq_len",
                   "job.toml:3: training.compile must be true or false", "nearest is optimizer.lr",
                   "job.toml:6: fork.extras.key"});
  expect_bad_file("[training]\nsteps = 2.5", {"job.toml:2", "an integer"});
  expect_bad_file("[training]\nsteps = 2024-08-09", {"job.toml:2", "an integer"});
  expect_bad_file("[compile]\ncomponents = [1]", {"job.toml:2", "a list of strings"});
  expect_bad_file("[job]\n\ndescription = oops", {"job.toml:3", "not valid TOML"});
  expect_bad_file("job.config_file = 'other.toml'", {"only be a flag"});
}

TEST(File, AForksKeysAreRefusedTogetherOrIgnoredWithOneWarning) {
  const std::string fork = "[metrics]\nenable_aim = true\n[training]\nsteps = 7\nnum_decays = [1]\n";
  expect_refusal([&] { load(fork, {"--fork.flag", "x"}); },
                 {"3 faults", "job.toml:2: metrics.enable_aim", "job.toml:5: training.num_decays",
                  "--fork.flag", "add --job.ignore_unknown_keys"});
  for (const JobConfig& config : {load(fork, {"--fork.flag", "x", "--job.ignore_unknown_keys"}),
                                  load("job.ignore_unknown_keys = true\n" + fork, {"--fork.flag=x"})}) {
    EXPECT_EQ(config.training.steps, 7);
    EXPECT_THAT(review_options(config),
                ElementsAre(HasSubstr("not options: metrics.enable_aim, training.num_decays, fork.flag")));
  }
  expect_refusal([&] { load(fork + "seq_len = 0", {"--job.ignore_unknown_keys"}); }, {"training.seq_len"});
}

TEST(File, IsReadAsWindowsSavesIt) {
  EXPECT_EQ(
      to_toml(
          load("\xEF\xBB\xBF[job] # a\r\n\r\ndescription = '''\r\nx\r\ny'''\r\n[training]\r\nsteps = 7\r\n")),
      to_toml(load("[job]\ndescription = '''\nx\ny'''\n[training]\nsteps = 7")));
  expect_bad_file("\xEF\xBB\xBF[training]\r\n\r\nstepz = 7\r\n", {"job.toml:3: training.stepz"});
  std::string wide = "\xFF\xFE";
  for (const char c : std::string_view("training.steps = 7\r\n")) wide += {c, '\0'};
  EXPECT_EQ(load(wide).training.steps, 7);
}

TEST(File, AbsurdNestingIsRefused) {
  std::string key;
  for (int i = 0; i < 100'000; ++i) key += "a.";
  for (const std::string& toml : {key + "a = 1", "[" + key + "a]", "a = " + std::string(100'000, '[')})
    expect_bad_file(toml, {"job.toml"});
}

TEST(File, TwoSpellingsMustAgree) {
  EXPECT_EQ(load("[training]\nbatch_size = 2\nlocal_batch_size = 2").training.batch_size, 2);
  expect_bad_file("[training]\nbatch_size = 2\nlocal_batch_size = 3", {"job.toml:2", "job.toml:3"});
  expect_bad_file("model.converters = ['float8']\nfloat8.enable_float8_linear = false", {"model.converters"});
  expect_bad_file("[metrics]\nenable_color_printing = true\ndisable_color_printing = true",
                  {"disable_color"});
  expect_bad_file("[training]\ndata_parallel_degree = 2\ndata_parallel_shard_degree = 4",
                  {"data_parallel_degree"});
}

TEST(Dialects, Float8IsTurnedOnInEveryWay) {
  for (const char* toml :
       {"training.fp8_linear = 'dynamic'", "training.fp8_linear = true", "training.enable_fp8_linear = true",
        "model.converters = 'float8'", "model.converters = ['quantize.dense.float8']"}) {
    EXPECT_TRUE(load(toml).float8.enable_float8_linear) << toml;
    for (const char* off : {"--model.converters=", "--training.fp8_linear=", "--training.fp8_linear=false"}) {
      EXPECT_FALSE(load(toml, {off}).float8.enable_float8_linear) << off;
    }
  }
  EXPECT_TRUE(load_flags({"--training.fp8_linear"}).float8.enable_float8_linear);
  EXPECT_TRUE(load("[quantize.linear.float8]\nemulate = true").float8.emulate);
}

TEST(Dialects, ValuesAreTranslated) {
  const JobConfig config = load(R"(
    model.norm_type = "fused_rmsnorm"
    model.flavor = "8B_flex"
    model.hf_assets_path = "assets"
    checkpoint.initial_load_in_hf = true
    optimizer.implementation = "fused"
    experimental.pipeline_parallel_schedule = "ZBVZeroBubble"
    compile.backend = "inductor"
    comm.timeout_seconds = 7
    training.enable_selective_ac = false
    activation_checkpoint.selective_ac_option = 3
    training.max_norm = 2
    training.warmup_pct = 0.25
    training.steps = 8)",
                                {"--training.steps=100"});
  EXPECT_EQ(config.model.norm_type, "rmsnorm");
  EXPECT_TRUE(config.training.document_masking);
  EXPECT_EQ(config.checkpoint.initial_load_path, "assets");
  EXPECT_THAT(to_toml(config), ::testing::HasSubstr("\nfused = true\n"));
  EXPECT_EQ(config.parallelism.pipeline_parallel_schedule, "zbv_zero_bubble");
  EXPECT_EQ(config.compile.backend, "kernels");
  EXPECT_EQ(config.comm.init_timeout_seconds, 7);
  EXPECT_EQ(config.comm.train_timeout_seconds, 7);
  EXPECT_EQ(config.activation_checkpoint.mode, "none");
  EXPECT_EQ(config.activation_checkpoint.selective_ac_option, "3");
  EXPECT_EQ(config.training.max_norm, 2.0);
  EXPECT_EQ(config.training.warmup_steps, 25);
}

std::pair<int64_t, int64_t> replicate_and_shard(const std::string& training, const Strings& flags) {
  const auto degrees = load("[training]\n" + training, flags).parallelism;
  return {degrees.data_parallel_replicate_degree, degrees.data_parallel_shard_degree};
}

TEST(Dialects, DataParallelDegreeAndTypeBecomeTwoDegrees) {
  const std::string ddp = "--experimental.data_parallel_type=DDP";
  const std::string ddp_file = "data_parallel_degree = 4\ndata_parallel_type = 'ddp'";
  EXPECT_THAT(replicate_and_shard("data_parallel_degree = 4", {}), Pair(1, 4));
  EXPECT_THAT(replicate_and_shard(ddp_file, {}), Pair(4, 1));
  EXPECT_THAT(replicate_and_shard("", {ddp}), Pair(-1, 1));
  EXPECT_THAT(replicate_and_shard("data_parallel_degree = 4", {ddp}), Pair(4, 1));
  EXPECT_THAT(replicate_and_shard("data_parallel_shard_degree = -1", {ddp}), Pair(-1, 1));
  EXPECT_THAT(replicate_and_shard(ddp_file, {"--training.data_parallel_degree=2"}), Pair(2, 1));
  EXPECT_THAT(replicate_and_shard(ddp_file, {"--training.data_parallel_type=fsdp"}), Pair(1, 4));
  EXPECT_THAT(
      replicate_and_shard("data_parallel_degree = -1", {"--parallelism.data_parallel_replicate_degree=2"}),
      Pair(2, -1));
  EXPECT_THAT(replicate_and_shard(
                  "", {"--training.data_parallel_degree=2", "--training.data_parallel_shard_degree=4"}),
              Pair(1, 4));
}

TEST(Review, SaysWhatHasNoEffect) {
  EXPECT_THAT(review_options(JobConfig()), IsEmpty());
  EXPECT_THAT(review_options(load_flags({"--optimizer.fused"})),
              ElementsAre(HasSubstr("always one fused pass")));
  for (const char* flag : {"--optimizer.implementation=foreach", "--optimizer.implementation=fused",
                           "--metrics.disable_logging_from_checkpoint", "--training.gc_freq=1"}) {
    EXPECT_THAT(review_options(load_flags({flag})), ElementsAre(HasSubstr("has no effect here"))) << flag;
  }
  EXPECT_THAT(
      review_options(load_flags({"--float8.emulate", "--float8.recipe_name=rowwise"})),
      ElementsAre("no effect while float8.enable_float8_linear = false: float8.recipe_name, float8.emulate"));
  EXPECT_THAT(review_options(load_flags({"--float8.emulate", "--float8.enable_float8_linear"})), IsEmpty());
}

TEST(Review, RefusesWhatWouldChangeTheRun) {
  const JobConfig config =
      load_flags({"--optimizer.early_step_in_backward", "--model.converters=quantize.linear.mx"});
  expect_refusal([&] { review_options(config); },
                 {"mx.enable = true is not supported; set it to false", "set training.max_norm = inf",
                  "MXFP8", "model.converters"});
}

TEST(Changes, ARunKeepsTheDefaultsThatItBeganWith) {
  const std::string later = "model.flavor = '8B'\ncompile.enable = true\n";
  JobConfig config = load(later, {"--optimizer.lr=0.5"});
  EXPECT_EQ(config.lr_scheduler.warmup_formula, "v0.1.0");
  EXPECT_EQ(config.model.rope_scaling, "llama3.1");
  const JobConfig saved =
      parse_saved_config(to_toml(load("model.flavor = '8B'\ntraining.compile = true")), "saved");
  keep_saved_defaults(config, saved);
  const std::vector<OptionChange> changes = changed_options(saved, config);
  ASSERT_EQ(changes.size(), 1);
  EXPECT_EQ(changes[0].option, "optimizer.lr");
  EXPECT_EQ(changes[0].effect, OptionChange::Effect::kCurve);
}

TEST(Review, NamesTheOptionsThatMatchALaterTorchtitan) {
  const std::string later = "model.flavor = '8B'\ntraining.local_batch_size = 1\ncompile.enable = true\n";
  const Strings notes = review_options(load(later));
  EXPECT_THAT(notes, Contains(HasSubstr("lr_scheduler.warmup_formula = \"v0.1.0\"")));
  EXPECT_THAT(notes, Contains(HasSubstr("model.rope_scaling = \"llama3.1\"")));
  EXPECT_THAT(
      review_options(load(later, {"--lr_scheduler.warmup_formula=2024", "--model.rope_scaling=none"})),
      IsEmpty());
  EXPECT_THAT(review_options(load_flags({"--training.local_batch_size=1", "--compile.enable"})), IsEmpty());
  EXPECT_THAT(review_options(load(to_toml(JobConfig()))), IsEmpty());

  const Strings more = review_options(load("checkpoint.enable = true\nmodel.converters = ['float8']"));
  for (const char* words : {"model.n_layers = 6", "model.vocab_size = 2048", "checkpoint.keep_latest_k = 10",
                            "output layer in float8"}) {
    EXPECT_THAT(more, Contains(HasSubstr(words)));
  }
  EXPECT_THAT(review_options(load("checkpoint.enable_checkpoint = true\nfloat8.enable_float8_linear = true")),
              IsEmpty());
}

TEST(TrainConfigs, AllLoadAndUseOnlyOptionsThatWork) {
  int count = 0;
  for (const auto& file : std::filesystem::directory_iterator(TITAN_SOURCE_DIR "/train_configs")) {
    EXPECT_THAT(review_options(load_flags({"--job.config_file", file.path()})), IsEmpty()) << file.path();
    ++count;
  }
  EXPECT_GE(count, 8);
}

}  // namespace
}  // namespace titan::testing
