// The tables of commands and options, as help and as shell completion.
#pragma once

#include "torchtitan_cpp/cli/command_line.h"

namespace titan {

// `topic` is a command, a section of the options, "all" for every option, or empty. Refuses any other.
std::string help_on(const std::vector<Command>& commands, std::string_view topic);

std::string completion_script(const std::vector<Command>& commands, std::string_view shell);

}  // namespace titan
