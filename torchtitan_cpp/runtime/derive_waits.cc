// Nobody places an event by hand: they all come from here, the reuse of memory included.
#include <algorithm>
#include <map>

#include "torchtitan_cpp/runtime/program.h"

namespace titan {
namespace {

// By channel, a task's index, or -1.
class Clock {
 public:
  Clock() { tasks_.fill(-1); }

  int& operator[](Channel channel) { return tasks_.at(static_cast<size_t>(channel)); }
  const std::array<int, kChannelCount>& tasks() const { return tasks_; }

  void advance_to(const Clock& other) {
    for (size_t i = 0; i < tasks_.size(); ++i) tasks_.at(i) = std::max(tasks_.at(i), other.tasks_.at(i));
  }

 private:
  std::array<int, kChannelCount> tasks_{};
};

// Who last touched each byte of an arena.
class History {
 public:
  // Adds to `needed` the tasks that this access must follow.
  void touch(const Access& access, Channel channel, int task, Clock& needed) {
    const auto begin = split_at(access.offset);
    const auto end = split_at(access.offset + access.bytes);
    for (auto run = begin; run != end; ++run) {
      needed.advance_to(access.writes ? run->second.users : run->second.writer);
      run->second.users[channel] = task;
    }
    if (!access.writes || begin == end) return;
    runs_.erase(std::next(begin), end);
    begin->second = {};
    begin->second.writer[channel] = begin->second.users[channel] = task;
  }

 private:
  struct Run {
    Clock writer;
    Clock users;  // the writer, and the readers since
  };
  using Runs = std::map<int64_t, Run>;  // by first byte; each reaches to the next

  Runs::iterator split_at(int64_t offset) {
    const auto holder = std::prev(runs_.upper_bound(offset));
    return runs_.emplace_hint(holder, offset, holder->second);
  }

  Runs runs_ = {{0, {}}};
};

}  // namespace

void derive_waits(Program& program) {
  std::array<History, kArenaCount> arenas;
  std::array<Clock, kChannelCount> streams;  // what each stream has already waited for
  std::vector<Clock> finished_before(program.tasks.size());
  for (int index = 0; index < std::ssize(program.tasks); ++index) {
    Task& task = program.tasks[index];
    Clock needed;
    for (const Access& access : task.arguments) {
      arenas.at(static_cast<size_t>(access.arena)).touch(access, task.channel, index, needed);
    }
    Clock& known = streams.at(static_cast<size_t>(task.channel));
    known[task.channel] = index;
    // Latest first, since waiting for it may imply the others.
    std::array<int, kChannelCount> candidates = needed.tasks();
    std::ranges::sort(candidates, std::ranges::greater());
    task.waits.clear();
    for (const int earlier : candidates) {
      if (earlier < 0 || known[program.tasks[earlier].channel] >= earlier) continue;
      task.waits.push_back(earlier);
      known.advance_to(finished_before[earlier]);
    }
    finished_before[index] = known;
  }
}

}  // namespace titan
