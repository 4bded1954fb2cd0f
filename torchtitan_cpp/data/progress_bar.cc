#include "torchtitan_cpp/data/progress_bar.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "torchtitan_cpp/base/log.h"

namespace titan {
namespace {

constexpr const char* kClearLine = "\r\033[K";

std::string format_duration(double seconds) {
  const auto whole = static_cast<int64_t>(seconds);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace

ProgressBar::~ProgressBar() {
  if (is_drawn_) static_cast<void>(std::fputs(kClearLine, stderr));
}

void ProgressBar::show(double fraction) {
  const double seconds = elapsed_.seconds();
  if (seconds < next_seconds_) return;
  constexpr int kWidth = 24;
  fraction = std::clamp(fraction, 0.0, 1.0);
  std::string bar = fmt::format(
      "[{:.<{}}] {:3.0f}%", std::string(static_cast<size_t>(fraction * kWidth), '#'), kWidth, 100 * fraction);
  if (first_seconds_ == 0) {
    first_seconds_ = seconds;
    first_fraction_ = fraction;
  }
  if (fraction > first_fraction_) {
    const double pace = (seconds - first_seconds_) / (fraction - first_fraction_);
    bar += fmt::format(", {} left", format_duration(pace * (1 - fraction)));
  }

  is_drawn_ = isatty(STDERR_FILENO) != 0;
  next_seconds_ = seconds + (is_drawn_ ? 0.2 : 10);
  if (is_drawn_) {
    // A line that wrapped could not be cleared.
    static_cast<void>(std::fputs(fmt::format("{}{:.32} {}", kClearLine, title_, bar).c_str(), stderr));
  } else {
    log_info("{} {}", title_, bar);
  }
}

}  // namespace titan
