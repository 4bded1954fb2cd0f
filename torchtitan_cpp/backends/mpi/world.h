// The job's processes, connected by MPI.
#pragma once

#include <memory>

#include "torchtitan_cpp/device/communicator.h"

namespace titan::mpi {

// Initialises MPI, so a process calls it once. Without a launcher the world is this process alone. Refuses
// when the launcher started more processes than MPI sees, as a launcher of another MPI library does.
//
// Destroy the world last, after its subgroups and their HostCollectives; that finalises MPI. It does not wait
// for ever: when an exception is unwinding, a call has failed or a peer does not arrive within the timeout,
// MPI is left unfinalised, and the launcher ends the job once this process exits.
std::unique_ptr<ProcessGroup> join_world();

}  // namespace titan::mpi
