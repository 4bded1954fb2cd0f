// Log lines on standard error. Thread-safe; each line is one write, so ranks do not interleave.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string_view>
#include <utility>

namespace titan {

enum class Severity : uint8_t { kInfo, kWarning, kError };

// Sets the rank shown on each line. A quiet rank prints errors only.
void configure_log(int rank, bool quiet);

void write_log(Severity severity, std::string_view message);

// For a plug-in, which has its own copy of this state: sends every line to the program's write_log.
using LogWriter = void (*)(Severity, std::string_view);
void forward_log(LogWriter writer);

template <typename... Args>
void log_info(fmt::format_string<Args...> message, Args&&... args) {
  write_log(Severity::kInfo, fmt::format(message, std::forward<Args>(args)...));
}

template <typename... Args>
void log_warning(fmt::format_string<Args...> message, Args&&... args) {
  write_log(Severity::kWarning, fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace titan
