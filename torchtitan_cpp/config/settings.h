// What a TOML file or a command line says, before any of it is checked against the options.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "torchtitan_cpp/config/option.h"

namespace titan::options {

struct Setting {
  std::string key;
  std::string origin;  // how a message names it: "job.toml:12: training.steps" or "--training.steps"
  Value value;
};

struct Settings {
  std::vector<Setting> known;
  std::vector<Setting> unknown;  // of keys that are not options; without values
};

// Both add a line to `faults` for each known setting that they must leave out.
Settings read_toml(const std::string& text, const std::string& path, List& faults);
Settings read_flags(std::span<const std::string> args, List& faults);

// The text of job.config_file.
std::string read_config_file(const std::string& path);

}  // namespace titan::options
