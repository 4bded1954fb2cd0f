#include "torchtitan_cpp/backends/cpu/threads.h"

#include <omp.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "torchtitan_cpp/base/numbers.h"

namespace titan::cpu {
namespace {

using Body = std::function<void(int64_t, int)>;

// One parallel_for. A late helper may still hold it afterwards, but then finds no index to take.
struct Loop {
  Loop(const Body& loop_body, int64_t indices, int most_threads)
      : body(&loop_body), count(indices), threads(most_threads) {}

  const Body* body;
  int64_t count;
  int threads;
  std::atomic<int64_t> next = 0;
  std::atomic<int64_t> finished = 0;
  std::atomic_flag failed;
  std::exception_ptr failure;
};

// Waits for a condition on atomics. Waking a thread takes as long as a small kernel, so the waiter first
// yields for a while. Ranks that outnumber the cores have one thread each, and never come here.
class Signal {
 public:
  template <typename Condition>
  void await(const Condition& condition) {
    const auto bedtime = std::chrono::steady_clock::now() + std::chrono::milliseconds(1);
    while (!condition()) {
      if (std::chrono::steady_clock::now() < bedtime) {
        std::this_thread::yield();
      } else {
        std::unique_lock lock(mutex_);
        changed_.wait(lock, condition);
      }
    }
  }

  // After the change.
  void notify() {
    const std::scoped_lock lock(mutex_);
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
};

class Pool {
 public:
  ~Pool() {
    publish(nullptr);
    for (std::thread& helper : helpers_) helper.join();
  }

  // The caller is thread 0. False, having done nothing, if another loop has the pool.
  bool try_run(int64_t count, const Body& body, int threads) {
    const std::unique_lock in_use(in_use_, std::try_to_lock);
    if (!in_use) return false;
    while (std::ssize(helpers_) + 1 < threads) {
      helpers_.emplace_back(&Pool::help, this, static_cast<int>(helpers_.size()) + 1,
                            loops_published_.load());
    }
    const auto loop = std::make_shared<Loop>(body, count, threads);
    publish(loop);
    work_on(*loop, 0);
    loop_finished_.await([&] { return loop->finished == count; });
    if (loop->failure) std::rethrow_exception(loop->failure);
    return true;
  }

 private:
  // Null ends the helpers.
  void publish(std::shared_ptr<Loop> loop) {
    {
      const std::scoped_lock lock(mutex_);
      loop_ = std::move(loop);
      ++loops_published_;
    }
    loop_published_.notify();
  }

  void help(int thread, int64_t loops_seen) {
    while (true) {
      loop_published_.await([&] { return loops_published_ != loops_seen; });
      std::unique_lock lock(mutex_);
      loops_seen = loops_published_;
      const std::shared_ptr<Loop> loop = loop_;
      lock.unlock();
      if (loop == nullptr) return;
      if (thread < loop->threads) work_on(*loop, thread);
    }
  }

  void work_on(Loop& loop, int thread) {
    for (int64_t index = loop.next++; index < loop.count; index = loop.next++) {
      try {
        (*loop.body)(index, thread);
      } catch (...) {
        if (!loop.failed.test_and_set()) loop.failure = std::current_exception();
      }
      if (++loop.finished == loop.count) loop_finished_.notify();
    }
  }

  std::mutex in_use_;
  std::mutex mutex_;  // guards loop_
  std::shared_ptr<Loop> loop_;
  std::atomic<int64_t> loops_published_ = 0;
  Signal loop_published_;
  Signal loop_finished_;
  std::vector<std::thread> helpers_;
};

std::atomic<int>& configured_count() {
  static std::atomic<int> count = default_thread_count(1);
  return count;
}

}  // namespace

int default_thread_count(int local_size) {
  const char* requested = std::getenv("OMP_NUM_THREADS");
  if (requested != nullptr && *requested != '\0') return omp_get_max_threads();
  return std::max(1, omp_get_num_procs() / local_size);  // counts the affinity mask
}

void undo_openmp_binding() {
  if (omp_get_proc_bind() == omp_proc_bind_false) return;
  cpu_set_t cores{};
  for (int place = 0; place < omp_get_num_places(); ++place) {
    std::vector<int> ids(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, ids.data());
    for (const int id : ids) CPU_SET(id, &cores);
  }
  sched_setaffinity(0, sizeof cores, &cores);  // a refusal only costs speed
}

void set_thread_count(int count) { configured_count() = count; }

int thread_count() { return configured_count(); }

bool keeps_threads_busy(int64_t tasks) { return 8 * tasks >= 7 * round_up(tasks, thread_count()); }

void parallel_for(int64_t count, const Body& body) {
  static Pool pool;
  if (thread_count() > 1 && count > 1 && pool.try_run(count, body, thread_count())) return;
  for (int64_t index = 0; index < count; ++index) body(index, 0);
}

}  // namespace titan::cpu
