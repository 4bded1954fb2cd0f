#include "torchtitan_cpp/backends/loader/numa.h"

#include <gtest/gtest.h>
#include <sched.h>

#include <future>
#include <vector>

#include "tests/support/temporary_folder.h"
#include "torchtitan_cpp/base/files.h"

namespace titan {
namespace {

std::vector<int> allowed_cores() {
  cpu_set_t set{};
  sched_getaffinity(0, sizeof(set), &set);
  std::vector<int> cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &set)) cores.push_back(core);
  }
  return cores;
}

class Numa : public ::testing::Test {
 protected:
  void SetUp() override {
    sched_getaffinity(0, sizeof(original_), &original_);
    if (cores.size() < 2) GTEST_SKIP() << "binding cannot be seen with one core";
  }
  void TearDown() override { sched_setaffinity(0, sizeof(original_), &original_); }

  static void bind_to_gpu_on(int node, const std::string& core_list) {
    const testing::TemporaryFolder root;
    const std::string device = root / "sys/bus/pci/devices/0000:1b:00.0";
    create_folder(device);
    write_file_atomically(device + "/numa_node", fmt::format("{}\n", node));
    write_file_atomically(device + "/local_cpulist", core_list + "\n");
    bind_to_numa_node_of("0000:1B:00.0", root.path());
  }

  std::vector<int> cores = allowed_cores();

 private:
  cpu_set_t original_{};
};

TEST_F(Numa, EveryThreadMovesToTheAllowedCoresOfTheNode) {
  std::promise<void> bound;
  auto older_thread = std::async(std::launch::async, [&] {
    bound.get_future().wait();
    return allowed_cores();
  });
  bind_to_gpu_on(1, fmt::format("5000,{}-{}", cores.back(), cores.back() + 3));
  bound.set_value();
  EXPECT_EQ(allowed_cores(), std::vector{cores.back()});
  EXPECT_EQ(older_thread.get(), std::vector{cores.back()});
}

TEST_F(Numa, NothingChangesWithoutAUsableNode) {
  bind_to_gpu_on(-1, std::to_string(cores.back()));
  bind_to_gpu_on(1, std::to_string(cores.back() + 1));
  bind_to_numa_node_of("");
  EXPECT_EQ(allowed_cores(), cores);
}

}  // namespace
}  // namespace titan
