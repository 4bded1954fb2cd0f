#include "torchtitan_cpp/backends/cpu/threads.h"

#include <gmock/gmock.h>

#include <atomic>
#include <latch>
#include <thread>
#include <vector>

#include "torchtitan_cpp/base/error.h"

namespace titan::cpu {
namespace {

TEST(ParallelFor, VisitsEachIndexOnceAndNeverSharesAThreadNumber) {
  set_thread_count(3);
  std::vector<int> visits(1000);
  std::vector<std::atomic<bool>> busy(3);
  parallel_for(std::ssize(visits), [&](int64_t index, int thread) {
    EXPECT_FALSE(busy.at(thread).exchange(true));
    ++visits[index];
    busy.at(thread) = false;
  });
  EXPECT_EQ(visits, std::vector(1000, 1));
}

TEST(ParallelFor, RunsIndicesAtTheSameTime) {
  set_thread_count(3);
  std::latch all_started(3);
  std::vector<int> threads(3);
  parallel_for(3, [&](int64_t index, int thread) {
    threads[index] = thread;
    all_started.arrive_and_wait();
  });
  EXPECT_THAT(threads, ::testing::UnorderedElementsAre(0, 1, 2));
}

TEST(ParallelFor, ServesManyShortLoopsFromSeveralCallers) {
  set_thread_count(3);
  const auto caller = [] {
    for (int64_t loop = 0; loop < 2000; ++loop) {
      std::vector<int> visits(loop % 7);
      parallel_for(std::ssize(visits), [&](int64_t index, int /*thread*/) { ++visits[index]; });
      ASSERT_EQ(visits, std::vector(visits.size(), 1));
    }
  };
  const std::jthread other(caller);
  caller();
}

TEST(ParallelFor, RethrowsFromAnyThread) {
  set_thread_count(3);
  EXPECT_THROW(parallel_for(100, [](int64_t index, int /*thread*/) { check(index % 7 != 6, "broken"); }),
               Error);
}

}  // namespace
}  // namespace titan::cpu
