#pragma once

namespace titan::mpi {

// Keeps Open MPI off the bridges of Docker, libvirt and the like. Their addresses are the same on every node,
// so a job that tries them hangs. Interfaces that the user or the site has chosen stand. Call it before MPI
// starts, while the process has one thread.
void avoid_container_bridges();

}  // namespace titan::mpi
