// SIGTERM, SIGUSR1 and SIGINT ask the job to stop in good order.
#pragma once

#include "torchtitan_cpp/base/error.h"

namespace titan {

// Thrown on every rank at the same point, once the job has stopped because it was asked to.
class Stopped : public Error {
 public:
  using Error::Error;
};

// From now on those signals only set stop_requested(). A second SIGINT exits at once, with `exit_status`.
void catch_stop_signals(int exit_status);

// Whether one has reached this rank.
bool stop_requested();

}  // namespace titan
