#pragma once

#include <memory>

#include "torchtitan_cpp/backends/mpi/transport.h"
#include "torchtitan_cpp/device/communicator.h"

namespace titan::mpi {

// Collective over `transport`, which nothing else may use.
std::unique_ptr<HostCollectives> make_collectives(std::unique_ptr<Transport> transport);

}  // namespace titan::mpi
