#include "torchtitan_cpp/cli/command_line.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "torchtitan_cpp/config/option.h"

namespace titan {

std::string usage_of(const Command& command) {
  return fmt::format("titan {}{}{}{}{}", command.name, command.operands.empty() ? "" : " ", command.operands,
                     command.flags.empty() ? "" : " [flags]",
                     command.takes_job_options ? " [--section.option=VALUE ...]" : "");
}

CommandLine::CommandLine(const Command& command, std::span<const std::string> words)
    : command_(&command), named_operands_(options::split(command.operands, ' ').size()) {
  for (auto next = words.begin(); next != words.end();) {
    const std::string& word = *next++;
    const size_t equals = word.find('=');
    std::string name = word.substr(0, equals);
    if (name.starts_with("--")) std::replace(name.begin() + 2, name.end(), '-', '_');
    const auto flag = std::ranges::find(command.flags, name, &CommandFlag::name);
    if (flag == command.flags.end()) {
      add_other(word);
      continue;
    }
    const bool is_switch = flag->value.empty();
    std::optional<std::string>& value = values_[flag->name];
    if (equals != std::string::npos) {
      value = word.substr(equals + 1);
    } else if (next != words.end() &&
               (is_switch ? *next == "true" || *next == "false" : !next->starts_with("--"))) {
      value = *next++;
    } else {
      value = is_switch ? std::optional<std::string>("true") : std::nullopt;
    }
  }
}

void CommandLine::add_other(const std::string& word) {
  const bool has_room = operands_.size() < named_operands_ || command_->operands.ends_with("...");
  if (!word.starts_with("--") && has_room && job_flags_.empty()) {
    operands_.push_back(word);
  } else if (command_->takes_job_options) {
    job_flags_.push_back(word);
  } else if (word.starts_with('-')) {
    refuse("{} is not a flag of this command; `titan {} --help` lists them", word.substr(0, word.find('=')),
           command_->name);
  } else {
    refuse("\"{}\" is one argument too many; put a value with spaces in quotes. usage: {}", word,
           usage_of(*command_));
  }
}

const std::vector<std::string>& CommandLine::operands() const {
  if (operands_.size() < named_operands_)
    refuse("usage: {}\nFor example: {}", usage_of(*command_), command_->example);
  return operands_;
}

bool CommandLine::is_on(std::string_view flag) const { return one_of(flag, {"false", "true"}) == "true"; }

std::optional<std::string> CommandLine::text(std::string_view flag) const {
  check(std::ranges::count(command_->flags, flag, &CommandFlag::name) == 1,
        "{} is not in the command's table", flag);
  const auto found = values_.find(flag);
  if (found == values_.end()) return std::nullopt;
  if (!found->second) refuse("{} needs a value", flag);
  return found->second;
}

std::optional<std::string> CommandLine::nonempty_text(std::string_view flag) const {
  std::optional<std::string> given = text(flag);
  if (given && given->empty()) refuse("{} needs a value", flag);
  return given;
}

std::string CommandLine::one_of(std::string_view flag, const std::vector<std::string>& choices) const {
  std::string given = text(flag).value_or(choices.front());
  if (std::ranges::count(choices, given) == 0)
    refuse("{} must be one of {}, not \"{}\"", flag, fmt::join(choices, ", "), given);
  return given;
}

}  // namespace titan
