// The job's processes, connected by MPI.
#pragma once

#include <memory>

#include "torchtitan_cpp/device/communicator.h"

namespace titan::mpi {

// Initialises MPI, so a process calls it once. Without a launcher the world is this process alone. Refuses
// when the launcher started more processes than MPI sees, as a launcher of another MPI library does.
//
// MPI is finalised when the world, its subgroups and their HostCollectives are all gone. If a peer does not
// get there within the timeout, the job is aborted. While an exception unwinds, or after a failed call, MPI
// is left unfinalised: exit with a non-zero status, and the launcher ends the job.
//
// After one call has failed, every wait of the process throws the same error. The timeout starts at 300 s.
// Ranks on one host use shared memory for HostCollectives made while TITAN_MPI_SHARED_MEMORY is not 0.
std::unique_ptr<ProcessGroup> join_world();

}  // namespace titan::mpi
