#pragma once

#include <memory>

#include "torchtitan_cpp/backends/mpi/channel.h"
#include "torchtitan_cpp/device/communicator.h"

namespace titan::mpi {

// Collective over `channel`, which nothing else may use.
std::unique_ptr<HostCollectives> make_collectives(std::unique_ptr<Channel> channel);

}  // namespace titan::mpi
