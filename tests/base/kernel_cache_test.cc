#include "torchtitan_cpp/compile/kernel_cache.h"

#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include "tests/support/temporary_folder.h"
#include "torchtitan_cpp/base/files.h"

namespace titan {
namespace {

// The process's exit status is 0 if `body` returns true.
pid_t start_process(const std::function<bool()>& body) {
  const pid_t child = fork();
  check(child >= 0, "cannot fork");
  if (child > 0) return child;
  try {
    _exit(body() ? 0 : 1);
  } catch (...) {
    _exit(2);
  }
}

int wait_for(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

class KernelCacheTest : public ::testing::Test {
 protected:
  std::string entry(const std::function<std::string()>& build, std::string_view key = "key") {
    return KernelCache(folder / "cache").find_or_build(key, ".so", build, report);
  }
  std::string entry(const std::string& content, std::string_view key = "key") {
    return entry([&] { return content; }, key);
  }

  testing::TemporaryFolder folder;
  CompileReport report;
};

TEST_F(KernelCacheTest, BuildsOncePerKey) {
  EXPECT_THAT(entry("first"), ::testing::EndsWith(".so"));
  EXPECT_EQ(read_file(entry("second", "another key")), "second");
  EXPECT_EQ(read_file(entry("never built")), "first");
  EXPECT_EQ(report.cache_misses, 2);
  EXPECT_EQ(report.cache_hits, 1);
}

TEST_F(KernelCacheTest, RebuildsADamagedOrMissingEntry) {
  const std::string path = entry("content");
  std::ofstream(path) << "cOntent";
  EXPECT_EQ(read_file(entry("content")), "content");
  std::filesystem::remove(path);
  EXPECT_EQ(read_file(entry("content")), "content");
  for (const auto& file : std::filesystem::directory_iterator(folder / "cache"))
    std::ofstream(file.path()) << "junk";
  EXPECT_EQ(read_file(entry("content")), "content");
  EXPECT_EQ(report.cache_misses, 4);
}

// Replacing a file can fail its readers on other NFS clients.
TEST_F(KernelCacheTest, LeavesAnIntactEntryInPlace) {
  const std::string path = entry("content");
  std::filesystem::create_hard_link(path, folder / "held");
  for (const auto& file : std::filesystem::directory_iterator(folder / "cache")) {
    if (file.path().extension() == ".index") std::filesystem::remove(file.path());
  }
  EXPECT_TRUE(std::filesystem::equivalent(entry("content"), folder / "held"));
  EXPECT_EQ(report.cache_misses, 2);
}

TEST_F(KernelCacheTest, OneOfSeveralRacingProcessesBuilds) {
  const auto slow_build = [&] {
    std::ofstream(folder / "builds", std::ios::app) << 'x';
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    return std::string("content");
  };
  std::vector<pid_t> children(6);
  for (pid_t& child : children)
    child = start_process([&] { return read_file(entry(slow_build)) == "content"; });
  for (const pid_t child : children) EXPECT_EQ(wait_for(child), 0);
  EXPECT_EQ(read_file(folder / "builds"), "x");
}

TEST_F(KernelCacheTest, ABuilderThatFailsOrDiesBlocksNoOne) {
  EXPECT_THROW(entry([]() -> std::string { fail("no compiler"); }), Error);
  const pid_t child =
      start_process([&] { return entry([] { return std::to_string(raise(SIGKILL)); }).empty(); });
  EXPECT_EQ(WTERMSIG(wait_for(child)), SIGKILL);
  EXPECT_EQ(read_file(entry("content")), "content");
}

TEST_F(KernelCacheTest, AnImpossibleFolderIsRefusedWithTheRemedy) {
  write_file_atomically(folder / "cache", "");
  EXPECT_THAT([&] { entry("content"); },
              ::testing::ThrowsMessage<Refusal>(::testing::HasSubstr("compile.cache_dir")));
}

}  // namespace
}  // namespace titan
