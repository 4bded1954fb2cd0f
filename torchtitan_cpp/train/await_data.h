// Waiting for data together, for as long as it takes.
#pragma once

#include "torchtitan_cpp/data/data_loader.h"
#include "torchtitan_cpp/device/communicator.h"

namespace titan {

// Returns true once every rank's next_step() is ready, or false if a stop signal reaches any rank while some
// are not. If one rank's loader has failed, throws a SharedFailure on all. The ranks keep in touch, so no
// timeout ends the wait, and one that dies is still noticed. Collective.
[[nodiscard]] bool await_data(ProcessGroup& world, DataLoader& loader);

}  // namespace titan
