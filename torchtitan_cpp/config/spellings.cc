#include "torchtitan_cpp/config/spellings.h"

#include <algorithm>
#include <array>
#include <utility>

#include "torchtitan_cpp/base/error.h"

namespace titan::options {
namespace {

using Spellings = std::map<std::string, Spelling, std::less<>>;
using Meaning = std::vector<Assignment>;

// Sections that were renamed whole: ours, then the other name.
constexpr std::array<std::pair<std::string_view, std::string_view>, 4> kMovedSections = {{
    {"float8.", "quantize.linear.float8."},
    {"float8.", "quantize.dense.float8."},
    {"mx.", "quantize.linear.mx."},
    {"mx.", "quantize.dense.mx."},
}};

void add(Spellings& all, const std::string& key, Spelling spelling) {
  check(all.emplace(key, std::move(spelling)).second, "the key {} is defined twice", key);
}

auto same_as(std::string_view option) {
  return [option](const Value& value) { return Meaning{{option, value}}; };
}

auto inverse_of(std::string_view option) {
  return [option](const Value& value) { return Meaning{{option, !std::get<bool>(value)}}; };
}

auto true_if(std::string_view option, const char* choice) {
  return [=](const Value& value) { return Meaning{{option, std::get<std::string>(value) == choice}}; };
}

auto choosing(std::string_view option, const char* if_true, const char* if_false) {
  return [=](const Value& value) {
    return Meaning{{option, std::string(std::get<bool>(value) ? if_true : if_false)}};
  };
}

Meaning converters(const Value& value) {
  const auto names = [&](std::string_view converter) {
    return std::ranges::count(std::get<List>(value), converter) > 0;
  };
  return {{"float8.enable_float8_linear", names("float8")}, {"mx.enable", names("mx")}};
}

Meaning both_timeouts(const Value& value) {
  return {{"comm.init_timeout_seconds", value}, {"comm.train_timeout_seconds", value}};
}

Rule rule_of(std::string_view option) { return find_option(default_options(), option).rule; }

void add_renames(Spellings& all, const Option& option) {
  const Spelling same{option.type(), option.rule, same_as(option.name), "", option.is_optional()};
  add(all, std::string(option.name), same);
  for (const std::string& alias : split(option.aliases, ' ')) {
    if (alias.starts_with('!')) {
      add(all, alias.substr(1), {Type::kBool, {}, inverse_of(option.name)});
    } else {
      add(all, alias, same);
    }
  }
  for (const auto& [ours, other] : kMovedSections) {
    if (option.name.starts_with(ours))
      add(all, fmt::format("{}{}", other, option.name.substr(ours.size())), same);
  }
}

void add_translations(Spellings& all) {
  for (const std::string section : {"training", "experimental", "parallelism"}) {
    add(all, section + ".data_parallel_degree",
        {Type::kInteger, rule_of("parallelism.data_parallel_shard_degree"), same_as(kDataParallelDegree),
         "The shard degree, or under ddp the replicate degree."});
    add(all, section + ".data_parallel_type",
        {Type::kString, Rule{.choices = "fsdp ddp"}, same_as(kDataParallelType),
         "ddp gives the data-parallel ranks to the replicate degree, and fsdp to the shard degree."});
  }
  add(all, std::string(kWarmupShare),
      {Type::kNumber, rule_of("lr_scheduler.decay_ratio"), same_as(kWarmupShare),
       "training.warmup_steps as a share of training.steps."});
  add(all, "model.converters",
      {Type::kList,
       Rule{
           .choices =
               "float8=quantize.linear.float8=quantize.dense.float8 mx=quantize.linear.mx=quantize.dense.mx"},
       converters, "Sets float8.enable_float8_linear and mx.enable. A quantize.linear. prefix is accepted."});
  add(all, "model.attn_mask_type",
      {Type::kString, Rule{.choices = "causal block_causal"},
       true_if("training.document_masking", "block_causal"), "block_causal is training.document_masking."});
  add(all, "optimizer.implementation",
      {Type::kString, Rule{.choices = "for-loop foreach fused"}, true_if("optimizer.fused", "fused"),
       "fused is optimizer.fused."});
  add(all, "training.fp8_linear",
      {.type = Type::kString,
       .rule = Rule{.choices = "dynamic=true false=-"},  // '-' is ignored, so it matches the empty string
       .meaning = true_if("float8.enable_float8_linear", "dynamic"),
       .help = "dynamic or true is float8.enable_float8_linear.",
       .may_be_bare = true});
  add(all, "training.enable_selective_ac",
      {Type::kBool, Rule{}, choosing("activation_checkpoint.mode", "selective", "none"),
       "activation_checkpoint.mode is selective, or none."});
  add(all, "comm.timeout_seconds",
      {Type::kInteger, rule_of("comm.init_timeout_seconds"), both_timeouts, "Sets both timeouts."});
  add(all, "estimate.mode",
      {Type::kString, Rule{.choices = "fake real"}, true_if("memory_estimation.disable_fake_mode", "real"),
       "real is memory_estimation.disable_fake_mode."});
  add(all, "mx.use_fp8_dim1_cast_triton_kernel",
      {Type::kBool, Rule{}, choosing("mx.mxfp8_dim1_cast_kernel_choice", "triton", "torch"),
       "mx.mxfp8_dim1_cast_kernel_choice is triton, or torch."});
}

}  // namespace

const Spellings& spellings() {
  static const Spellings all = [] {
    Spellings made;
    for (const Option& option : default_options()) add_renames(made, option);
    add_translations(made);
    return made;
  }();
  return all;
}

const Spelling* find_spelling(std::string_view key) {
  const auto found = spellings().find(key);
  return found == spellings().end() ? nullptr : &found->second;
}

}  // namespace titan::options
