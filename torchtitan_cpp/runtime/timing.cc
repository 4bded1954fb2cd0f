#include "torchtitan_cpp/runtime/timing.h"

#include <array>
#include <utility>

#include "torchtitan_cpp/base/error.h"

namespace titan {

LapClock::LapClock(Device& device, size_t unread_laps) : ring_(unread_laps + 1) {
  for (std::unique_ptr<Timestamp>& timestamp : ring_) timestamp = device.create_timestamp();
}

void LapClock::mark(Stream& stream) {
  check(marks_ - taken_ < ring_.size(), "too many laps are unread");
  stream.stamp(*ring_[marks_++ % ring_.size()]);
}

double LapClock::take_lap() {
  check(taken_ + 1 < marks_, "no lap has ended");
  const Timestamp& begin = *ring_[taken_++ % ring_.size()];
  return ring_[taken_ % ring_.size()]->seconds_since(begin);
}

TimedRun::TimedRun(Device& device, const Program& program, int64_t step, bool detailed)
    : program_(&program),
      step_(step),
      whole_{device.create_timestamp(), device.create_timestamp()},
      tasks_(detailed ? program.tasks.size() : 0) {
  for (Pair& pair : tasks_) pair = {device.create_timestamp(), device.create_timestamp()};
}

void TimedRun::set_replayed(std::unique_ptr<Replay> own_capture) {
  replayed_ = true;
  own_capture_ = std::move(own_capture);
}

// Each timestamp is read against the one before it on its stream. Against the origin, a minute into a step,
// CUDA's answer would be coarser than a short kernel.
RunTimes TimedRun::read(const Timestamp& origin) const {
  struct Reading {
    const Timestamp* timestamp;
    double seconds;

    double advance(const Timestamp& next) {
      return seconds += next.seconds_since(*std::exchange(timestamp, &next));
    }
  };
  RunTimes times{.program = program_, .step = step_, .replayed = replayed_};
  times.whole.begin = whole_.begin->seconds_since(origin);
  std::array<Reading, kChannelCount> latest{};
  latest.fill({whole_.begin.get(), times.whole.begin});
  for (size_t index = 0; index < tasks_.size(); ++index) {
    Reading& reading = latest.at(static_cast<size_t>(program_->tasks[index].channel));
    const double begin = reading.advance(*tasks_[index].begin);
    times.tasks.push_back({begin, reading.advance(*tasks_[index].end)});
  }
  times.whole.end = latest.at(static_cast<size_t>(Channel::kCompute)).advance(*whole_.end);
  return times;
}

}  // namespace titan
