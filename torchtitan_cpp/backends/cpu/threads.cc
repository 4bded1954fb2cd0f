#include "torchtitan_cpp/backends/cpu/threads.h"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <exception>

#include "torchtitan_cpp/base/numbers.h"

namespace titan::cpu {
namespace {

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

void set_thread_count(int count) { configured_count() = count; }

int thread_count() { return configured_count(); }

bool keeps_threads_busy(int64_t tasks) { return 8 * tasks >= 7 * round_up(tasks, thread_count()); }

void parallel_for(int64_t count, const std::function<void(int64_t index, int thread)>& body) {
  const int threads = thread_count();
  if (threads == 1 || count <= 1) {
    for (int64_t index = 0; index < count; ++index) body(index, 0);
    return;
  }
  std::atomic_flag failed;
  std::exception_ptr failure;
  // Always the whole team: libgomp ends the threads that a smaller one leaves out.
#pragma omp parallel for num_threads(threads) schedule(monotonic : dynamic)
  for (int64_t index = 0; index < count; ++index) {
    try {
      body(index, omp_get_thread_num());
    } catch (...) {
      if (!failed.test_and_set()) failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace titan::cpu
