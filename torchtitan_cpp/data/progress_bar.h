// Shows how far long work has come, on standard error.
#pragma once

#include <string>

#include "torchtitan_cpp/base/stopwatch.h"

namespace titan {

// On a terminal it is redrawn in place. Otherwise it is a line in the log every ten seconds. Work that takes
// less than a second shows nothing.
class ProgressBar {
 public:
  explicit ProgressBar(std::string title) : title_(std::move(title)) {}
  ~ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  // From 0 to 1.
  void show(double fraction);

 private:
  std::string title_;
  Stopwatch elapsed_;
  double next_seconds_ = 1;
  // When it was first shown. The time left comes from the pace since, as cached work ends at once.
  double first_seconds_ = 0;
  double first_fraction_ = 0;
  bool is_drawn_ = false;
};

}  // namespace titan
