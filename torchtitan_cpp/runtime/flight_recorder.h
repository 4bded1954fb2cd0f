// Remembers a rank's recent collectives, and how far the device has come in them.
//
// The host runs far ahead of the device, and a replayed graph never returns to it, so the device reports for
// itself: before and after each collective, its stream copies the number of the program's run to that
// collective's place in host memory. Nothing waits for these marks, and the copies are the same in every run.
#pragma once

#include <array>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "torchtitan_cpp/device/device.h"
#include "torchtitan_cpp/runtime/program.h"
#include "torchtitan_cpp/runtime/rank_status.h"

namespace titan {

enum class CallState : uint8_t { kEnqueued, kArrived, kFinished };

struct RecordedCall {
  int64_t step = 0;  // 0 during start-up
  Channel channel = Channel::kWorld;
  int64_t sequence = 0;  // on its channel, from 1
  std::string collective;
  std::string label;
  CallState state = CallState::kEnqueued;
};

struct FlightRecord {
  RankStatus status;
  std::vector<RecordedCall> calls;  // oldest first
};

// The thread that makes it records programs, and any may read.
class FlightRecorder : public Handle {
 public:
  // Keeps the calls that are not finished, and the `capacity` before them.
  FlightRecorder(int rank, int64_t capacity) : rank_(rank), capacity_(capacity) {}

  // Makes the programs known. The result owns memory of the device, and must outlive the work of its streams.
  [[nodiscard]] std::unique_ptr<Handle> attach(Device& device, const Catalog& catalog,
                                               const std::deque<Program>& programs);

  // Collective over `group`. Its ranks must be evenly spaced in the job, here and for host groups.
  void join(Channel channel, ProcessGroup& group);

  void begin_step(int64_t step);

  // Before each run of a program, outside any capture.
  void begin_run(const Program& program, Stream& compute);

  // Around the program's collective number `index`, on its stream.
  void mark_arrival(Stream& stream, size_t index) { mark(stream, 2 * index); }
  void mark_finish(Stream& stream, size_t index) { mark(stream, 2 * index + 1); }

  // Collective over `group`; all ranks add their groups in one order. Returns the group's number.
  size_t add_host_group(ProcessGroup& group);

  // Around a blocking call of that group, on any thread. A call in the background is no progress of the
  // rank, and does not hold it up unless it fails.
  void enter_host_call(size_t group);
  void leave_host_call(size_t group, bool succeeded);

  // Keeps the marks as they are now. Aborting a collective lets its stream run on as if it had finished.
  void freeze();

  // Changes whenever the host or the device moves on.
  uint64_t activity() const;

  FlightRecord read() const;

 private:
  class Marks;
  struct Site {
    Channel channel;
    int entry;
    std::string label;
  };
  using Script = std::vector<Site>;
  struct Run {
    const Script* script;
    int64_t step;
    uint32_t number;
  };
  struct HostGroup {
    RankRange ranks;
    int64_t calls = 0;
    bool waiting = false;
    bool failed = false;
  };

  RankRange ranks_of(ProcessGroup& group) const;
  void mark(Stream& stream, size_t place);
  uint32_t mark_at(size_t place) const;
  CallState state_of(const Run& run, size_t index) const;
  std::vector<Wait> needs_of(const Site& site) const;
  void forget_old_runs();

  int rank_;
  int64_t capacity_;
  std::thread::id foreground_ = std::this_thread::get_id();

  mutable std::mutex mutex_;
  std::map<int, CollectiveSpec> specs_;  // by catalog entry
  std::map<const Program*, Script> scripts_;
  std::array<RankRange, kChannelCount> groups_;
  Marks* marks_ = nullptr;
  size_t places_ = 0;
  std::vector<uint32_t> frozen_marks_;

  std::deque<Run> runs_;
  int64_t calls_kept_ = 0;
  std::map<const Script*, int64_t> forgotten_runs_;
  uint32_t run_count_ = 0;
  int64_t step_ = 0;
  std::vector<HostGroup> host_groups_;
  uint64_t host_activity_ = 0;
};

}  // namespace titan
