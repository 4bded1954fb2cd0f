// Tests that fail on purpose, to show that the main() of MPI tests notices.
#include <gtest/gtest.h>

#include "tests/mpi_support/world.h"

namespace titan::testing {
namespace {

TEST(Sample, FailsOnRankOne) { EXPECT_NE(world().rank(), 1); }

TEST(Sample, Passes) { EXPECT_EQ(world().all_gather("").size(), 2); }

}  // namespace
}  // namespace titan::testing
