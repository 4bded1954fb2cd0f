#include "torchtitan_cpp/backends/cpu/cpu_stream.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>

namespace titan::cpu {
namespace {

using Lock = std::unique_lock<std::mutex>;

// Always ends, because skipped tasks count as finished.
void await(const StreamPosition& position, Lock& lock) {
  Progress* progress = position.progress.get();
  while (progress != nullptr && progress->finished < position.tasks) {
    progress->wake_at = std::min(progress->wake_at, position.tasks);
    progress->reached.wait(lock);
  }
}

void synchronize_at(const StreamPosition& position, StreamGroup& group) {
  Lock lock(group.mutex);
  await(position, lock);
  if (!group.failure) return;
  group.quiet.wait(lock, [&] { return group.running_tasks == 0; });
  std::rethrow_exception(group.failure);
}

// Holds the lock before and after, but not during the task.
void run_task(std::function<void()> task, StreamGroup& group, Lock& lock) {
  ++group.running_tasks;
  lock.unlock();
  std::exception_ptr failure;
  try {
    std::exchange(task, nullptr)();
  } catch (...) {
    failure = std::current_exception();
  }
  lock.lock();
  --group.running_tasks;
  if (!group.failure) group.failure = failure;
  if (group.failure) group.quiet.notify_all();
}

}  // namespace

void CpuEvent::synchronize() { synchronize_at(position_, group_); }

double CpuTimestamp::seconds_since(const Timestamp& other) const {
  return std::chrono::duration<double>(*time_ - *dynamic_cast<const CpuTimestamp&>(other).time_).count();
}

CpuStream::CpuStream(StreamGroup& group) : group_(group), worker_([this] { serve(); }) {}

CpuStream::~CpuStream() {
  {
    const Lock lock(group_.mutex);
    closing_ = true;
  }
  work_arrived_.notify_one();
  worker_.join();
}

void CpuStream::enqueue(std::function<void()> task) {
  {
    const Lock lock(group_.mutex);
    queue_.push_back(std::move(task));
    ++end_.tasks;
  }
  work_arrived_.notify_one();
}

void CpuStream::record(Event& event) { dynamic_cast<CpuEvent&>(event).position_ = end_; }

void CpuStream::stamp(Timestamp& timestamp) {
  enqueue(
      [time = dynamic_cast<CpuTimestamp&>(timestamp).time_] { *time = std::chrono::steady_clock::now(); });
}

void CpuStream::wait(Event& event) {
  const StreamPosition& position = dynamic_cast<CpuEvent&>(event).position_;
  if (position.progress == nullptr || position.progress == end_.progress) return;
  enqueue([this, position] {
    Lock lock(group_.mutex);
    await(position, lock);
  });
}

void CpuStream::copy_to_device(void* device, const void* host, int64_t bytes) {
  enqueue([=] { std::memcpy(device, host, bytes); });
}

void CpuStream::copy_to_host(void* host, const void* device, int64_t bytes) {
  enqueue([=] {
    uint32_t word = 0;
    if (bytes == sizeof(word) && reinterpret_cast<uintptr_t>(host) % sizeof(word) == 0) {
      std::memcpy(&word, device, sizeof(word));
      std::atomic_ref(*static_cast<uint32_t*>(host)).store(word, std::memory_order_relaxed);
    } else {
      std::memcpy(host, device, bytes);
    }
  });
}

void CpuStream::synchronize() { synchronize_at(end_, group_); }

void CpuStream::serve() {
  Progress& progress = *end_.progress;
  Lock lock(group_.mutex);
  while (true) {
    work_arrived_.wait(lock, [this] { return closing_ || !queue_.empty(); });
    if (queue_.empty()) return;
    if (!group_.failure) run_task(std::move(queue_.front()), group_, lock);
    queue_.pop_front();
    if (++progress.finished >= progress.wake_at) {
      progress.wake_at = Progress::kNever;
      progress.reached.notify_all();
    }
  }
}

}  // namespace titan::cpu
