#include "torchtitan_cpp/backends/cpu/host.h"
#include "torchtitan_cpp/base/machine.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>

#include "tests/support/temporary_folder.h"
#include "torchtitan_cpp/base/files.h"

namespace titan::cpu {
namespace {

TEST(HostMemory, IsAlignedAndUsableToItsEnd) {
  for (const int64_t bytes : {1, 4097, (5 << 20) + 1}) {
    const auto memory = map_memory(bytes);
    void* aligned = memory->data();
    size_t space = bytes;
    EXPECT_EQ(std::align(256, 1, aligned, space), memory->data());
    std::fill_n(memory->data(), bytes, std::byte{1});
  }
  EXPECT_THROW(map_memory(int64_t{1} << 60), Error);
}

class AvailableMemory : public ::testing::Test {
 protected:
  AvailableMemory() { write("proc/meminfo", "MemTotal:  900 kB\nMemFree:  5 kB\nMemAvailable:    100 kB\n"); }

  void write(const std::string& name, std::string_view content) const {
    create_folder(std::filesystem::path(root / name).parent_path());
    write_file_atomically(root / name, content);
  }

  testing::TemporaryFolder root;
};

TEST_F(AvailableMemory, WithoutALimitIsTheHosts) {
  write("proc/self/cgroup", "0::/\n");
  write("sys/fs/cgroup/memory.max", "max\n");
  EXPECT_EQ(available_memory(root.path()), 102400);
}

TEST_F(AvailableMemory, ObeysAParentsLimitAndCountsCachedFilesAsFree) {
  write("proc/self/cgroup", "0::/job/step\n");
  write("sys/fs/cgroup/job/step/memory.max", "90000\n");
  write("sys/fs/cgroup/job/memory.max", "50000\n");
  write("sys/fs/cgroup/job/memory.current", "30000\n");
  write("sys/fs/cgroup/job/memory.stat", "anon 23000\ninactive_file 4000\nactive_file 3000\n");
  EXPECT_EQ(available_memory(root.path()), 27000);
}

TEST_F(AvailableMemory, ObeysAVersion1LimitThatAContainerSeesAtItsRoot) {
  write("proc/self/cgroup", "5:cpu,cpuacct:/other\n4:memory:/docker/abc\n");
  write("sys/fs/cgroup/memory/other/memory.limit_in_bytes", "1\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "60000\n");
  write("sys/fs/cgroup/memory/memory.usage_in_bytes", "10000\n");
  EXPECT_EQ(available_memory(root.path()), 50000);
}

}  // namespace
}  // namespace titan::cpu
