// The one error policy: throw. `titan` catches at the top, prints the message and exits.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace titan {

// Something broke: a library call, a peer, or an invariant of ours. Running again may help.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The user's config, file or layout cannot work. The message names the cause and the remedy.
class Refusal : public Error {
 public:
  using Error::Error;
};

template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Error(fmt::format(message, std::forward<Args>(args)...));
}

template <typename... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> message, Args&&... args) {
  throw Refusal(fmt::format(message, std::forward<Args>(args)...));
}

// An invariant, checked in every build.
template <typename... Args>
void check(bool holds, fmt::format_string<Args...> otherwise, Args&&... args) {
  if (!holds) fail(otherwise, std::forward<Args>(args)...);
}

}  // namespace titan
