// CUDA's streams and events, on host threads. Nothing spins, since ranks may outnumber cores.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <limits>
#include <memory>
#include <mutex>
#include <thread>

#include "torchtitan_cpp/device/stream.h"

namespace titan::cpu {

// What the streams and events of one device share. After the first failure no further task starts.
struct StreamGroup {
  std::mutex mutex;  // guards this, each stream's queue and each Progress
  std::exception_ptr failure;
  int running_tasks = 0;
  std::condition_variable quiet;  // after a failure, when no task is running any more
};

// How many tasks a stream has finished or skipped. Events keep it, since they may outlive the stream.
struct Progress {
  static constexpr int64_t kNever = std::numeric_limits<int64_t>::max();

  int64_t finished = 0;
  int64_t wake_at = kNever;  // the least count that someone waits for, so that other tasks wake no one
  std::condition_variable reached;
};

// The point in a stream at which `tasks` tasks have finished.
struct StreamPosition {
  std::shared_ptr<Progress> progress;
  int64_t tasks = 0;
};

class CpuEvent : public Event {
 public:
  explicit CpuEvent(StreamGroup& group) : group_(group) {}

  void synchronize() override;

 private:
  friend class CpuStream;

  StreamGroup& group_;
  StreamPosition position_;  // of the latest record
};

class CpuTimestamp : public Timestamp {
 public:
  double seconds_since(const Timestamp& other) const override;

 private:
  friend class CpuStream;
  using Time = std::chrono::steady_clock::time_point;

  std::shared_ptr<Time> time_ = std::make_shared<Time>();  // shared with a task that has yet to write it
};

// A failure is rethrown only once no task of the device is running, so the caller may then free anything.
class CpuStream : public Stream {
 public:
  explicit CpuStream(StreamGroup& group);
  ~CpuStream() override;

  void enqueue(std::function<void()> task);

  void record(Event& event) override;
  void stamp(Timestamp& timestamp) override;
  void wait(Event& event) override;
  void copy_to_device(void* device, const void* host, int64_t bytes) override;
  void copy_to_host(void* host, const void* device, int64_t bytes) override;
  void synchronize() override;

 private:
  void serve();

  StreamGroup& group_;
  StreamPosition end_{std::make_shared<Progress>()};
  std::deque<std::function<void()>> queue_;
  bool closing_ = false;
  std::condition_variable work_arrived_;
  std::thread worker_;
};

}  // namespace titan::cpu
