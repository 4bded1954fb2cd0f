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
  EXPECT_EQ(parameters_of("qwen2", "0.5B"), 494'032'768);
  EXPECT_EQ(parameters_of("qwen2", "1.5B"), 1'543'714'304);
  EXPECT_EQ(parameters_of("qwen2", "7B"), 7'615'616'512);
  EXPECT_EQ(parameters_of("qwen3", "0.6B"), 596'049'920);
  EXPECT_EQ(parameters_of("qwen3", "1.7B"), 1'720'574'976);
  EXPECT_EQ(parameters_of("qwen3", "4B"), 4'022'468'096);
  EXPECT_EQ(parameters_of("Qwen3", "8B"), 8'190'735'360);
  EXPECT_EQ(parameters_of("qwen3", "14B"), 14'768'307'200);
  EXPECT_EQ(parameters_of("qwen3", "32B"), 32'762'123'264);
  EXPECT_EQ(parameters_of("mistral", "7B"), 7'241'732'096);
  EXPECT_EQ(parameters_of("pythia", "70M"), 70'426'624);
  EXPECT_EQ(parameters_of("pythia", "160M"), 162'322'944);
  EXPECT_EQ(parameters_of("pythia", "410M"), 405'334'016);
  EXPECT_EQ(parameters_of("gpt_neox", "1B"), 1'011'781'632);
  EXPECT_EQ(parameters_of("gpt2", "124M"), 124'439'808);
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

TEST(ModelArgs, AnOverrideThatTheFamilyCannotHoldIsRefused) {
  for (const auto& [name, option, value] :
       std::vector<std::array<std::string, 3>>{{"gpt2", "rope_theta", "500"},
                                               {"gpt2", "rope_scaling", "llama3.1"},
                                               {"gpt2", "n_kv_heads", "4"},
                                               {"pythia", "head_dim", "16"},
                                               {"pythia", "norm_type", "np_layernorm"},
                                               {"llama3", "sliding_window", "8"},
                                               {"qwen3", "max_positions", "8"}}) {
    const Flags flags = {"--model.name=" + name, fmt::format("--model.{}={}", option, value)};
    expect_refusal([&] { resolve(flags); }, {"model." + option, "cannot apply"});
  }
  EXPECT_EQ(resolve({"--model.name=gpt2", "--model.norm_type=rmsnorm"}).norm, NormType::kLayerNormWithBias);
  EXPECT_EQ(resolve({"--model.name=mistral", "--model.sliding_window=0"}).sliding_window, 0);
  expect_refusal([] { resolve({"--model.name=gemma"}); }, {"gemma", "llama3, llama2", "pythia"});
}

TEST(Costs, FollowTheGraphsAndFallWithTheWindow) {
  constexpr double kWeights = 32 * 4096.0 * (2 * (32 + 8) * 128 + 3 * 14336) + 4096.0 * 32000;
  const auto flops = [](double keys) { return 6 * kWeights + 12 * 32 * 4096 * keys; };
  const ModelArgs mistral = resolve({"--model.name=mistral", "--model.flavor=7B"});
  EXPECT_EQ(flops_per_token(mistral, 2048), flops(2048));
  EXPECT_EQ(flops_per_token(mistral, 32768), flops(4096));
  ModelArgs mixed = mistral;
  mixed.layer_types.assign(32, kSlidingAttention);
  std::fill_n(mixed.layer_types.begin() + 3, 8, kFullAttention);
  EXPECT_EQ(flops_per_token(mixed, 32768), flops(0.75 * 4096 + 0.25 * 32768));
  // Of 5 queries among 7 keys, in windows of 4: 3 + 4 + 4 + 4 + 4 pairs.
  EXPECT_EQ(flops_of(AttentionSpec{
                .batch = 1, .q_len = 5, .kv_len = 7, .heads = 1, .kv_heads = 1, .head_dim = 1, .window = 4}),
            4 * 19);
}

TEST(HfConfig, EachFamilyHasItsOwnDefaults) {
  const auto of = [](const std::string& type, const std::string& more = "") {
    return resolve_json(fmt::format(R"(, "model_type": "{}"{})", type, more));
  };
  EXPECT_EQ(of("mistral").sliding_window, 4096);
  EXPECT_EQ(of("mistral", R"(, "sliding_window": null)").sliding_window, 0);
  EXPECT_EQ(of("qwen2", R"(, "num_key_value_heads": null)").n_kv_heads, 8);
  EXPECT_EQ(of("qwen3", R"(, "num_attention_heads": 64)").n_kv_heads, 32);
  EXPECT_EQ(resolve_json(R"(, "architectures": ["GPTNeoXForCausalLM"])").rope_fraction, 0.25);
  for (const auto& [type, key, value] : std::vector<std::array<std::string, 3>>{
           {"gpt2", "scale_attn_by_inverse_layer_idx", "true"},
           {"gpt2", "activation_function", R"("mish")"},
           {"gpt_neox", "hidden_dropout", "0.1"},
           {"gpt_neox", "rotary_pct", "1.5"},
           {"gpt_neox", "rotary_emb_base", R"(5, "rope_theta": 6)"},
           {"mistral", "layer_types", R"(["full_attention"])"},
           {"qwen3", "layer_types", R"(["full_attention"])"},
           {"qwen3", "rope_parameters", R"({"full_attention": {}})"},
           {"qwen2", "layer_types", R"(["full_attention", "sliding_attention", "full_attention"])"}}) {
    const std::string family = type;
    const std::string more = fmt::format(R"(, "{}": {})", key, value);
    expect_refusal([&] { of(family, more); }, {"config.json", key});
  }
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
