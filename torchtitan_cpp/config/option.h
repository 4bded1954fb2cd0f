// One row of the table of options, and the values that it takes.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "torchtitan_cpp/config/job_config.h"

namespace titan::options {

using List = std::vector<std::string>;
using Lists = std::vector<List>;
using Unset = std::monostate;
using Value = std::variant<Unset, bool, int64_t, double, std::string, List, Lists>;

enum class Type : uint8_t { kBool, kInteger, kNumber, kString, kList, kLists };

// What a run does when the option differs from its default.
enum Status : uint8_t {
  kWorks,
  kNoEffect,  // it has no meaning here; the help says why, and the log repeats that
  kRefused,   // the run would not be the one that was asked for; the refusal repeats the help
};

// The values that an option allows, beyond its type.
struct Rule {
  std::string_view range;           // in words: "at least 1"
  bool (*holds)(double) = nullptr;  // without it, any number
  // Separated by spaces; "a=b=c" makes b and c other spellings of a. Case, '_' and '-' do not matter. With
  // `holds` as well, a string is one of these or an integer that holds.
  std::string_view choices;
  bool is_path = false;  // a leading '~' is expanded
};

using Field = std::variant<bool*, int64_t*, double*, std::string*, List*, Lists*, std::optional<bool>*,
                           std::optional<int64_t>*, std::optional<double>*, std::optional<std::string>*>;

struct Option {
  std::string_view name;
  Field field;
  Status status;
  std::string_view help;
  Rule rule;
  std::string_view aliases;  // separated by spaces; a leading '!' marks the inverse of a boolean
  std::string_view feature;  // the option that must be on for this one to matter

  Type type() const;
  bool is_optional() const;
  Value get() const;
  // `value` must have come through checked().
  void set(const Value& value) const;
};

// The table, with its fields pointing into `config`.
std::vector<Option> options_of(JobConfig& config);

// The table, with fields that hold the defaults.
const std::vector<Option>& default_options();

const Option& find_option(const std::vector<Option>& table, std::string_view name);

// `value` as `type`, with its choices in their canonical spelling. Refuses with the end of a sentence about
// the option: "must be at least 1, not -4".
Value checked(Value value, Type type, const Rule& rule);

// What choices are compared by: "Interleaved1F1B" and "interleaved_1f1b" give the same key.
std::string choice_key(std::string_view choice);

// "an integer"
std::string_view describe(Type type);

// "at least 1", "a, b or c", or nothing.
std::string describe(const Rule& rule);

// As TOML writes it.
std::string format_value(const Value& value);

// The non-empty parts, without the spaces around them.
List split(std::string_view text, char separator);

}  // namespace titan::options
