// Every key that a file or a flag may use. torchtitan renamed its options one at a time, so real files mix
// the names of many versions, and each is accepted by itself.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "torchtitan_cpp/config/option.h"

namespace titan::options {

// Keys whose meaning depends on other options. job_config.cc resolves them.
inline constexpr std::string_view kDataParallelDegree = "training.data_parallel_degree";
inline constexpr std::string_view kDataParallelType = "training.data_parallel_type";
inline constexpr std::string_view kWarmupShare = "training.warmup_pct";

struct Assignment {
  std::string_view option;  // a name from the table, or one of the three above
  Value value;
};

struct Spelling {
  Type type;
  Rule rule;
  // What a checked value means.
  std::function<std::vector<Assignment>(const Value&)> meaning;
  // How the reference page explains a spelling that is more than a new name.
  std::string_view help;
  bool may_be_unset = false;
  bool may_be_bare = false;  // a string that also takes true and false
};

const std::map<std::string, Spelling, std::less<>>& spellings();

// Null for an unknown key.
const Spelling* find_spelling(std::string_view key);

}  // namespace titan::options
