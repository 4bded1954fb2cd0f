#include <fmt/core.h>
#include <gtest/gtest.h>

#include <cstdio>
#include <exception>

#include "tests/mpi_support/world.h"
#include "torchtitan_cpp/backends/mpi/world.h"
#include "torchtitan_cpp/base/log.h"

namespace titan::testing {
namespace {

constexpr double kTimeoutSeconds = 120;
constexpr double kTimeoutAfterFailureSeconds = 15;

std::unique_ptr<ProcessGroup>& world_slot() {
  static std::unique_ptr<ProcessGroup> group;
  return group;
}

// Shows other ranks' failures as they happen, and gives all ranks the same verdict on each test.
class Referee : public ::testing::EmptyTestEventListener {
 public:
  void OnTestStart(const ::testing::TestInfo& /*test*/) override { world().set_timeout(kTimeoutSeconds); }

  void OnTestPartResult(const ::testing::TestPartResult& result) override {
    if (!result.failed() || relaying_ || world().rank() == 0) return;
    fmt::print(stderr, "[rank {}] {}:{}: Failure\n{}\n", world().rank(),
               result.file_name() != nullptr ? result.file_name() : "unknown file", result.line_number(),
               result.message());
  }

  void OnTestEnd(const ::testing::TestInfo& test) override {
    const bool failed_here = test.result()->Failed();
    world().set_timeout(failed_here ? kTimeoutAfterFailureSeconds : kTimeoutSeconds);
    std::string failed_ranks;
    try {
      for (const std::string& rank :
           group_->all_gather(failed_here ? fmt::format(" {}", world().rank()) : "")) {
        failed_ranks += rank;
      }
    } catch (const std::exception& error) {
      fmt::print(stderr, "[  FAILED  ] {}.{}: {}\n", test.test_suite_name(), test.name(), error.what());
      world().abort(1);
    }
    if (failed_here || failed_ranks.empty()) return;
    relaying_ = true;
    ADD_FAILURE() << "failed on rank" << failed_ranks;
    relaying_ = false;
  }

 private:
  // Its own group, so that a verdict is never mistaken for a message of the test.
  std::unique_ptr<ProcessGroup> group_ = world().split(0, world().rank());
  bool relaying_ = false;
};

int run_tests() {
  world_slot() = mpi::join_world();
  configure_log(world().rank(), world().rank() != 0);
  ::testing::TestEventListeners& listeners = ::testing::UnitTest::GetInstance()->listeners();
  if (world().rank() != 0) {
    delete listeners.Release(listeners.default_result_printer());
    delete listeners.Release(listeners.default_xml_generator());
  }
  // Appended last, so it hears of a test's end before the printers do.
  auto* referee = new Referee;
  listeners.Append(referee);
  const int status = RUN_ALL_TESTS();
  delete listeners.Release(referee);
  world_slot().reset();
  return status;
}

}  // namespace

ProcessGroup& world() { return *world_slot(); }

std::unique_ptr<ProcessGroup> first_ranks(int ranks) {
  const bool member = world().rank() < ranks;
  std::unique_ptr<ProcessGroup> group = world().split(member ? 0 : 1, world().rank());
  return member ? std::move(group) : nullptr;
}

}  // namespace titan::testing

int main(int argc, char** argv) {
  ::testing::InitGoogleTest(&argc, argv);
  return titan::testing::run_tests();
}
