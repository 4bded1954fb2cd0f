// For tests that run on several ranks: titan_test(NAME RANKS n LINKS titan_mpi_test_main).
//
// Every rank runs every test, and they meet after each. A test fails if it fails on any rank. A rank that
// leaves a test early (a failed ASSERT, an exception) while others wait for it ends the run, with its failure
// shown.
#pragma once

#include <memory>

#include "torchtitan_cpp/device/communicator.h"

namespace titan::testing {

ProcessGroup& world();

// The first `ranks` ranks of the world as a group; null on the others. Collective over the world.
std::unique_ptr<ProcessGroup> first_ranks(int ranks);

}  // namespace titan::testing
