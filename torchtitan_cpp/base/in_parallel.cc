#include "torchtitan_cpp/base/in_parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <thread>
#include <vector>

namespace titan {

size_t default_thread_count() { return std::min(16U, std::thread::hardware_concurrency()); }

void in_parallel(size_t count, const std::function<void(size_t)>& body, size_t threads) {
  std::vector<std::exception_ptr> failures(count);
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t index = next++; index < count; index = next++) {
      try {
        body(index);
      } catch (...) {
        failures[index] = std::current_exception();
      }
    }
  };
  std::vector<std::jthread> helpers;
  for (size_t helper = 1; helper < std::min(count, threads); ++helper) helpers.emplace_back(work);
  work();
  helpers.clear();
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace titan
