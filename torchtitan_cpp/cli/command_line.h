// The one parser of the commands' arguments.
#pragma once

#include <charconv>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/train/startup.h"

namespace titan {

class CommandLine;

struct CommandFlag {
  std::string_view name;
  std::string_view value;  // what help shows after the '='; empty for a switch
  std::string_view help;
};

struct Command {
  std::string_view name;
  std::string_view operands;  // their names, with spaces between; "RUN..." stands for one or more
  std::string_view summary;   // one line
  std::string_view details;
  std::string_view example;
  std::vector<CommandFlag> flags;
  bool takes_job_options = false;
  // Returns the exit status.
  std::function<int(const CommandLine&, const DeviceOpener&)> run;
};

// "titan export STEP_DIR OUT_DIR [flags]"
std::string usage_of(const Command& command);

// A flag's value follows a '=' or a space, and its last value counts. Hyphens may stand for underscores. A
// missing or bad value is refused when it is asked for, so that a job's ranks can do that together.
class CommandLine {
 public:
  CommandLine(const Command& command, std::span<const std::string> words);

  // Refuses if there are too few.
  const std::vector<std::string>& operands() const;

  // All that is not the command's own, for load_job_config().
  const std::vector<std::string>& job_flags() const { return job_flags_; }

  bool has(std::string_view flag) const { return values_.contains(flag); }
  bool is_on(std::string_view flag) const;
  std::optional<std::string> text(std::string_view flag) const;
  std::optional<std::string> nonempty_text(std::string_view flag) const;

  // The first choice is the default.
  std::string one_of(std::string_view flag, const std::vector<std::string>& choices) const;

  template <typename Number>
  std::optional<Number> number(std::string_view flag, Number least, Number most) const {
    const std::optional<std::string> given = nonempty_text(flag);
    if (!given) return std::nullopt;
    Number result{};
    const char* end = given->data() + given->size();
    const auto [parsed_to, error] = std::from_chars(given->data(), end, result);
    if (error != std::errc() || parsed_to != end || !(result >= least && result <= most)) {
      refuse("{} must be {} from {} to {}, not \"{}\"", flag,
             std::is_integral_v<Number> ? "an integer" : "a number", least, most, *given);
    }
    return result;
  }

 private:
  void add_other(const std::string& word);

  const Command* command_;
  size_t named_operands_;
  std::vector<std::string> operands_;
  std::map<std::string_view, std::optional<std::string>> values_;
  std::vector<std::string> job_flags_;
};

}  // namespace titan
