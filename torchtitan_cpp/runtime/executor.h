// Runs programs on a device.
#pragma once

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "torchtitan_cpp/device/device.h"
#include "torchtitan_cpp/runtime/flight_recorder.h"
#include "torchtitan_cpp/runtime/program.h"
#include "torchtitan_cpp/runtime/state.h"
#include "torchtitan_cpp/runtime/timing.h"

namespace titan {

struct ExecutorOptions {
  CompileOptions compile;
  bool replay = false;  // from its second run on, a program is one captured graph, on devices that have them
  bool check_kernel_access = false;  // see checked_kernel.h
};

// What the executor does for a profiler. Each level includes the one before, and none changes a result.
enum class Observation : uint8_t {
  kNone,
  kRanges,  // names programs and their parts, with Device::push_range
  kTimes,   // puts timestamps around every task, for take_times()
};

// Set it up in order: construct, allocate(), then connect() each channel that the programs use. The device,
// the catalog and the programs must outlive it.
class Executor {
 public:
  // Prepares every kernel of the catalog.
  Executor(Device& device, const Catalog& catalog, const ExecutorOptions& options);

  const CompileReport& compile_report() const { return report_; }
  int64_t workspace_bytes() const { return workspace_bytes_; }

  // Optional, before connect(). Only these programs may then run. The recorder outlives this object.
  void record_to(FlightRecorder& recorder, const std::deque<Program>& programs);

  // Names the step that later runs belong to, for the recorder and for take_times().
  void begin_step(int64_t step);

  // The device's state starts undefined, and the host's as zeros.
  void allocate(const ArenaBytes& bytes);
  void connect(Channel channel, ProcessGroup& group);

  // Enqueues the program. Neither blocks nor allocates device memory.
  void run(const Program& program);

  // Applies to later runs. All ranks must time the same ones, since a capture is collective.
  void observe(Observation observation) { observation_ = observation; }

  // The timed runs of the steps up to `last_step`, for which the host has waited.
  std::vector<RunTimes> take_times(int64_t last_step, const Timestamp& origin);

  // What run() has passed to communicators since the last call.
  Traffic take_traffic();

  // The compute stream. Work on it is ordered with the programs.
  Stream& stream() { return *lane(Channel::kCompute).stream; }
  std::byte* address(const Region& state) const;

  // Enqueues a copy to pinned memory. State that is on the host is copied at once, after the programs so far.
  void copy_out(const Region& state, std::byte* pinned);

  // Blocking copies, for set-up and inspection.
  void write(const Region& state, std::span<const std::byte> bytes);
  void read(const Region& state, std::span<std::byte> bytes);

 private:
  struct Lane {
    std::unique_ptr<Communicator> communicator;
    std::unique_ptr<Event> boundary;
    std::unique_ptr<Stream> stream;
  };
  struct Loaded {
    std::vector<std::unique_ptr<Event>> events;  // by task, where another waits for it
    std::vector<Channel> side_channels;
    Traffic traffic;
    std::unique_ptr<Replay> replay;
    int64_t runs = 0;
    int64_t timed_runs = 0;  // in this step
  };

  Lane& lane(Channel channel) { return lanes_.at(static_cast<size_t>(channel)); }
  std::byte* base_of(Arena arena) const { return arenas_.at(static_cast<size_t>(arena))->data(); }
  void open_links(Channel channel);
  void greet(Channel channel, const CollectiveSpec& greeting, const std::vector<void*>& arguments);
  Loaded load(const Program& program);
  bool launch(const Program& program, Loaded& loaded);
  void launch_timed(const Program& program, Loaded& loaded);
  void enqueue(const Program& program, Loaded& loaded, const TimedRun* timed = nullptr);
  void launch_task(const Task& task, std::vector<void*>& arguments);

  Device& device_;
  const Catalog& catalog_;
  bool replay_;
  CompileReport report_;
  int64_t workspace_bytes_ = 0;
  ArenaBytes arena_bytes_{};
  int64_t step_ = 0;
  Observation observation_ = Observation::kNone;
  Traffic traffic_;
  std::vector<std::unique_ptr<Kernel>> kernels_;  // by catalog entry
  std::array<std::unique_ptr<Memory>, kArenaCount> arenas_;
  std::unique_ptr<Memory> workspace_;
  std::unique_ptr<Memory> staging_;
  FlightRecorder* recorder_ = nullptr;
  std::unique_ptr<Handle> recorder_memory_;
  // Streams wait for their work when they go, so they go before the memory and kernels that it uses.
  std::array<Lane, kChannelCount> lanes_;
  std::map<const Program*, Loaded> loaded_;
  std::deque<TimedRun> timed_;
};

}  // namespace titan
