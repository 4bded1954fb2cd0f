#include "torchtitan_cpp/models/model_args.h"

#include "tests/support/user_input.h"
#include "torchtitan_cpp/models/costs.h"
#include "torchtitan_cpp/models/hf_config.h"

namespace titan::testing {
namespace {

using Flags = std::vector<std::string>;

ModelArgs resolve(const Flags& flags, int64_t tokenizer_vocab_size = 272) {
  return resolve_model_args(load_job_config(flags), tokenizer_vocab_size);
}

// `more` adds keys, each with a comma before it.
ModelArgs resolve_json(const std::string& more, Flags flags = {}) {
  const TemporaryFolder folder;
  write_file(
      folder, "config.json",
      R"({"hidden_size": 64, "num_hidden_layers": 3, "num_attention_heads": 8, "intermediate_size": 96, )"
      R"("vocab_size": 300)" +
          more + "}");
  flags.push_back("--model.config_path=" + folder.path());
  return resolve(flags);
}

int64_t parameters_of(const std::string& name, const std::string& flavor) {
  return build_model(resolve({"--model.name=" + name, "--model.flavor=" + flavor}), {}).parameter_count();
}

ModelArgs llama(ModelArgs args) {
  args.settings = {{"attention_bias", false}, {"mlp_bias", false}};
  return args;
}

TEST(ModelArgs, FlavorsHaveThePublishedParameterCounts) {
  EXPECT_EQ(parameters_of("llama2", "7B"), 6'738'415'616);
  EXPECT_EQ(parameters_of("llama2", "13B"), 13'015'864'320);
  EXPECT_EQ(parameters_of("llama2", "70B"), 68'976'648'192);
  EXPECT_EQ(parameters_of("llama3", "1B"), 1'235'814'400);
  EXPECT_EQ(parameters_of("llama3", "3B"), 3'212'749'824);
  EXPECT_EQ(parameters_of("llama3", "8b"), 8'030'261'248);
  EXPECT_EQ(parameters_of("llama3", "8B_flex"), 8'030'261'248);
  EXPECT_EQ(parameters_of("llama3", "70B"), 70'553'706'496);
  EXPECT_EQ(parameters_of("llama3", "405B"), 405'853'388'800);
}

TEST(ModelArgs, TheFlavorsOfLlama32HaveItsScaling) {
  for (const char* flavor : {"--model.flavor=1B", "--model.flavor=3B"})
    EXPECT_EQ(resolve({flavor}).rope_scaling, (RopeScaling{32, 1, 4, 8192}));
  EXPECT_FALSE(resolve({"--model.flavor=8B"}).rope_scaling);
}

TEST(ModelArgs, TheDebugModelTakesTheTokenizersVocabulary) {
  EXPECT_EQ(resolve({}, 2256), llama({256, 8, 16, 16, 16, 768, 2256, 500000, 1e-5}));
  EXPECT_EQ(resolve({"--model.name=llama2"}).rope_theta, 10000);
}

TEST(ModelArgs, EveryOverrideApplies) {
  const Flags flags = {"--model.dim=48",
                       "--model.n_layers=2",
                       "--model.n_heads=6",
                       "--model.n_kv_heads=3",
                       "--model.head_dim=10",
                       "--model.ffn_dim=80",
                       "--model.vocab_size=500",
                       "--model.rope_theta=99",
                       "--model.norm_eps=0.5",
                       "--model.tie_embeddings",
                       "--model.rope_scaling=llama3.1",
                       "--model.norm_type=layernorm"};
  const ModelArgs expected =
      llama({48, 2, 6, 3, 10, 80, 500, 99, 0.5, RopeScaling{8, 1, 4, 8192}, true, NormType::kLayerNorm});
  EXPECT_EQ(resolve(flags), expected);
  EXPECT_EQ(resolve_json("", flags), expected);
}

TEST(ModelArgs, DerivedSizesFollowOverrides) {
  const ModelArgs args = resolve({"--model.n_heads=4"});
  EXPECT_EQ(args.n_kv_heads, 4);
  EXPECT_EQ(args.head_dim, 64);
  EXPECT_EQ(resolve({"--model.flavor=8B", "--model.n_heads=16"}).n_kv_heads, 8);
  EXPECT_EQ(resolve_json(R"(, "head_dim": 8)", {"--model.dim=128"}).head_dim, 16);
}

TEST(ModelArgs, ImpossibleShapesAreRefused) {
  expect_refusal([] { resolve({"--model.flavor=7B"}); }, {"7B", "llama3", "8B, 70B"});
  expect_refusal([] { resolve({"--model.n_heads=3"}); }, {"model.n_heads (3)", "model.dim (256)"});
  expect_refusal([] { resolve({"--model.n_kv_heads=3"}); }, {"model.n_kv_heads (3)"});
  expect_refusal([] { resolve({"--model.n_layers=1000000"}); }, {"model.n_layers", "1024"});
  expect_refusal([] { resolve({"--model.head_dim=7"}); }, {"even"});
  expect_refusal([] { resolve({"--model.vocab_size=16777217"}); }, {"model.vocab_size", "16777216"});
  expect_refusal([] { resolve({"--model.name=llama2", "--model.flavor=7B"}, 128256); }, {"32000", "128256"});
  expect_refusal([] { resolve({"--model.dim=2000000000", "--model.ffn_dim=2000000000"}); }, {"parameters"});
}

TEST(HfConfig, AbsentKeysHaveTheDefaultsOfTransformers) {
  EXPECT_EQ(resolve_json(R"(, "rope_scaling": null)"), llama({64, 3, 8, 8, 8, 96, 300, 10000, 1e-6}));
}

TEST(HfConfig, OldAndNewRopeKeysMeanTheSame) {
  const std::string common = R"(, "num_key_value_heads": 2, "head_dim": 32, "rms_norm_eps": 1e-5, )"
                             R"("tie_word_embeddings": true, "attention_dropout": 0.0, )";
  const std::string scaling = R"("rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0, )"
                              R"("high_freq_factor": 4.0, "original_max_position_embeddings": 4096})";
  const ModelArgs expected = llama({64, 3, 8, 2, 32, 96, 300, 5e5, 1e-5, RopeScaling{32, 1, 4, 4096}, true});
  const std::string old_keys = common + R"("rope_theta": 500000.0, "rope_scaling": {)" + scaling;
  EXPECT_EQ(resolve_json(old_keys), expected);
  EXPECT_EQ(resolve_json(common + R"("rope_parameters": {"rope_theta": 500000, )" + scaling), expected);
  EXPECT_FALSE(resolve_json(old_keys, {"--model.rope_scaling=none"}).rope_scaling);
  EXPECT_FALSE(
      resolve_json(R"(, "rope_parameters": {"rope_type": "default", "rope_theta": 5})").rope_scaling);
}

TEST(HfConfig, WhatWeWouldComputeDifferentlyIsRefused) {
  for (const auto& [key, value] :
       std::vector<std::pair<std::string, std::string>>{{"model_type", R"("rwkv")"},
                                                        {"hidden_act", R"("gelu")"},
                                                        {"attention_bias", "1"},
                                                        {"is_causal", "false"},
                                                        {"attention_dropout", "0.1"},
                                                        {"sliding_window", "4096"},
                                                        {"partial_rotary_factor", "0.5"},
                                                        {"num_key_value_heads", "0"},
                                                        {"head_dim", "8.5"},
                                                        {"rms_norm_eps", R"("small")"},
                                                        {"tie_word_embeddings", "1"}}) {
    const std::string more = fmt::format(R"(, "{}": {})", key, value);
    expect_refusal([&] { resolve_json(more); }, {"config.json", key, value});
  }
  expect_refusal([] { resolve_json(R"(, "rope_scaling": {"type": "dynamic", "factor": 2})"); }, {"dynamic"});
  expect_refusal([] { resolve_json(R"(, "rope_scaling": {"rope_type": "llama3"})"); }, {"factor is missing"});
  expect_refusal([] { resolve_json(","); }, {"config.json", "not valid JSON"});
  expect_refusal([] { resolve({"--model.config_path=no/such.json"}); },
                 {"model.config_path", "no/such.json"});
}

}  // namespace
}  // namespace titan::testing
