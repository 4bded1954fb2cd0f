#include "torchtitan_cpp/train/watchdog.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>

#include "tests/support/temporary_folder.h"
#include "torchtitan_cpp/base/message.h"

namespace titan {
namespace {

// Rank 0 of two. Its split() has no deadline, and the other rank never comes.
class AbandonedWorld : public ProcessGroup {
 public:
  int rank() const override { return 0; }
  int size() const override { return 2; }
  int local_rank() const override { return 0; }
  int local_size() const override { return 1; }
  std::unique_ptr<ProcessGroup> split(int /*color*/, int /*key*/) override {
    while (true) pause();
  }
  std::vector<std::string> all_gather(std::string_view message) override {
    return {std::string(message), message == pack_message(0) ? pack_message(1) : "1"};  // its rank, or host
  }
  std::unique_ptr<HostCollectives> host_collectives() override { return nullptr; }
  void set_timeout(double /*seconds*/) override {}
  [[noreturn]] void abort(int status) override { std::_Exit(status); }
};

TEST(WatchdogDeathTest, EndsAWaitThatHasNoDeadlineOfItsOwn) {
  const testing::TemporaryFolder folder;
  JobConfig config;
  config.job.dump_folder = folder.path();
  const auto hang = [&] {
    AbandonedWorld world;
    Watchdog watchdog(config, world, 7);
    watchdog.world().set_timeout(0.5);
    watchdog.world().split(0, 0);
  };
  EXPECT_EXIT(hang(), ::testing::ExitedWithCode(7), "rank 0 waited 0.5 s.*rank 1 on 1 never arrived");
}

}  // namespace
}  // namespace titan
