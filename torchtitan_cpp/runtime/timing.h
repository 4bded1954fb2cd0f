// When work ran, by the device's own clock. The host cannot tell, since it runs ahead and looks late.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "torchtitan_cpp/device/device.h"
#include "torchtitan_cpp/runtime/program.h"

namespace titan {

// The times between marks on a stream, idle time included.
class LapClock {
 public:
  // At most `unread_laps` may be marked and not yet taken.
  LapClock(Device& device, size_t unread_laps);

  // Ends a lap and begins the next. The first mark only begins one.
  void mark(Stream& stream);

  // The oldest lap's seconds, once the host has waited for work that follows its end.
  double take_lap();

 private:
  std::vector<std::unique_ptr<Timestamp>> ring_;
  size_t marks_ = 0;
  size_t taken_ = 0;
};

// In seconds since some origin.
struct Interval {
  double begin = 0;
  double end = 0;
};

struct RunTimes {
  const Program* program = nullptr;
  int64_t step = 0;
  bool replayed = false;
  Interval whole;
  std::vector<Interval> tasks;  // each from when its waits were over; empty if only the whole was timed
};

// The timestamps around one run of a program and, if it is detailed, around each of its tasks.
class TimedRun {
 public:
  struct Pair {
    std::unique_ptr<Timestamp> begin;
    std::unique_ptr<Timestamp> end;
  };

  TimedRun(Device& device, const Program& program, int64_t step, bool detailed);

  int64_t step() const { return step_; }
  bool is_detailed() const { return !tasks_.empty(); }
  const Pair& whole() const { return whole_; }
  const Pair& task(size_t index) const { return tasks_.at(index); }

  // A detailed run is replayed from a capture of its own, which holds its timestamps.
  void set_replayed(std::unique_ptr<Replay> own_capture = nullptr);

  // Once the host has waited for work that follows the run.
  RunTimes read(const Timestamp& origin) const;

 private:
  const Program* program_;
  int64_t step_;
  bool replayed_ = false;
  Pair whole_;
  std::vector<Pair> tasks_;
  std::unique_ptr<Replay> own_capture_;  // last, so that it goes before the timestamps in it
};

}  // namespace titan
