#include "torchtitan_cpp/plan/in_parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <thread>
#include <vector>

namespace titan {

void in_parallel(size_t count, const std::function<void(size_t)>& body) {
  constexpr size_t kMostThreads = 16;  // a login node has many cores, and many users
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
  const size_t threads = std::min({count, kMostThreads, size_t{std::thread::hardware_concurrency()}});
  for (size_t helper = 1; helper < threads; ++helper) helpers.emplace_back(work);
  work();
  helpers.clear();
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace titan
