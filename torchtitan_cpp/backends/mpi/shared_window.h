// Zeroed memory that every rank of one host maps.
//
// It is an anonymous file, not an MPI window or a file in /dev/shm: releasing it needs no peer, a killed job
// leaves nothing behind, and a container's small /dev/shm does not limit it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "torchtitan_cpp/backends/mpi/transport.h"

namespace titan::mpi {

struct Unmap {
  int64_t bytes = 0;
  void operator()(std::byte* data) const;
};

using SharedWindow = std::unique_ptr<std::byte, Unmap>;

// Collective. Null on every rank if any cannot map it, or has turned shared memory off.
SharedWindow map_shared_window(Transport& transport, int64_t bytes);

}  // namespace titan::mpi
