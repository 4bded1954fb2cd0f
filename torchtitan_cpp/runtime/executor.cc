#include "torchtitan_cpp/runtime/executor.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <utility>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/runtime/checked_kernel.h"
#include "torchtitan_cpp/runtime/memory_plan.h"

namespace titan {
namespace {

constexpr int64_t kStagingBytes = int64_t{4} << 20;

// Of one program in one step. Later runs are timed as a whole, so accumulating does not make a trace endless.
constexpr int64_t kDetailedRuns = 8;

// At most one open range of Device::push_range.
class OpenRange {
 public:
  OpenRange(Device& device, Observation observation)
      : device_(observation == Observation::kNone ? nullptr : &device) {}
  ~OpenRange() {
    if (name_ != nullptr) device_->pop_range();
  }
  OpenRange(const OpenRange&) = delete;
  OpenRange& operator=(const OpenRange&) = delete;

  void switch_to(const std::string& name) {
    if (device_ == nullptr || name_ == &name) return;
    if (std::exchange(name_, &name) != nullptr) device_->pop_range();
    device_->push_range(name);
  }

 private:
  Device* device_;
  const std::string* name_ = nullptr;
};

}  // namespace

Executor::Executor(Device& device, const Catalog& catalog, const ExecutorOptions& options)
    : device_(device),
      catalog_(catalog),
      replay_(options.replay && !options.check_kernel_access),
      kernels_(catalog.entries().size()) {
  std::vector<KernelRequest> requests;
  for (const CatalogEntry& entry : catalog.entries()) {
    if (const auto* spec = std::get_if<KernelSpec>(&entry.work))
      requests.push_back({*spec, entry.name, entry.jit});
  }
  std::vector<std::unique_ptr<Kernel>> prepared = device.prepare(requests, options.compile, report_);
  auto next = prepared.begin();
  for (size_t i = 0; i < kernels_.size(); ++i) {
    const CatalogEntry& entry = catalog.entries()[i];
    if (!std::holds_alternative<KernelSpec>(entry.work)) continue;
    kernels_[i] = std::move(*next++);
    if (options.check_kernel_access) kernels_[i] = check_access(device, entry, std::move(kernels_[i]));
    workspace_bytes_ = std::max(workspace_bytes_, kernels_[i]->workspace_bytes());
  }
  lane(Channel::kCompute) = {nullptr, device.create_event(), device.create_stream(StreamRole::kCompute)};
  for (const CatalogEntry& entry : catalog.entries()) {
    if (is_copying(entry.channel) && !lane(entry.channel).stream)
      lane(entry.channel) = {nullptr, device.create_event(),
                             device.create_stream(StreamRole::kCommunication)};
  }
}

void Executor::record_to(FlightRecorder& recorder, const std::deque<Program>& programs) {
  recorder_memory_ = recorder.attach(device_, catalog_, programs);
  recorder_ = &recorder;
}

void Executor::begin_step(int64_t step) {
  step_ = step;
  for (auto& [program, loaded] : loaded_) loaded.timed_runs = 0;
  if (recorder_ != nullptr) recorder_->begin_step(step);
}

void Executor::allocate(const ArenaBytes& bytes) {
  arena_bytes_ = bytes;
  for (size_t i = 0; i < bytes.size(); ++i) {
    if (!is_on_host(static_cast<Arena>(i))) {
      arenas_.at(i) = device_.allocate(std::max(bytes.at(i), kBufferAlignment));
    } else if (bytes.at(i) > 0) {
      arenas_.at(i) = device_.allocate_host(bytes.at(i));
      std::memset(arenas_.at(i)->data(), 0, bytes.at(i));
    }
  }
  workspace_ = device_.allocate(std::max(workspace_bytes_, kBufferAlignment));
  staging_ = device_.allocate_host(kStagingBytes);
}

void Executor::connect(Channel channel, ProcessGroup& group) {
  check(group.size() == catalog_.ranks(channel), "the {} channel has {} ranks, not {}", name_of(channel),
        group.size(), catalog_.ranks(channel));
  if (recorder_ != nullptr) recorder_->join(channel, group);
  lane(channel) = {device_.connect(group), device_.create_event(),
                   device_.create_stream(StreamRole::kCommunication)};
  open_links(channel);
}

// NCCL connects to a peer on first use, and holds back the rest of that call until the peer's host joins in.
// That host may be waiting for its GPU, and the GPU for a transfer that is held back. So every link that the
// programs use is opened here, while nothing else is in flight.
void Executor::open_links(Channel channel) {
  std::set<std::pair<bool, int>, std::greater<>> links;  // sends first
  bool links_everyone = false;
  for (const CatalogEntry& entry : catalog_.entries()) {
    const auto* call = std::get_if<Collective>(&entry.work);
    if (call == nullptr || entry.channel != channel) continue;
    if (call->spec.kind == CollectiveKind::kExchange) {
      for (const Segment& segment : call->spec.segments) links.emplace(segment.send, segment.peer);
    } else if (call->spec.kind == CollectiveKind::kAllToAll) {
      links_everyone = true;
    }
  }
  if (links_everyone) {
    const int64_t bytes = catalog_.ranks(channel) * size_of(DType::kFloat32);
    const std::unique_ptr<Memory> room = device_.allocate(2 * bytes);
    greet(channel, {CollectiveKind::kAllToAll, {{1}}}, {room->data(), room->data() + bytes});
  }
  if (links.empty()) return;
  const std::unique_ptr<Memory> room = device_.allocate(std::ssize(links) * kBufferAlignment);
  CollectiveSpec greeting{CollectiveKind::kExchange};
  std::vector<void*> arguments;
  for (const auto& [send, peer] : links) {
    greeting.segments.push_back({.count = 1, .peer = peer, .send = send});
    arguments.push_back(room->data() + std::ssize(arguments) * kBufferAlignment);
  }
  greet(channel, greeting, arguments);
}

void Executor::greet(Channel channel, const CollectiveSpec& greeting, const std::vector<void*>& arguments) {
  lane(channel).communicator->launch(greeting, *lane(channel).stream, arguments);
  lane(channel).stream->synchronize();
}

void Executor::run(const Program& program) {
  auto found = loaded_.find(&program);
  if (found == loaded_.end()) found = loaded_.emplace(&program, load(program)).first;
  Loaded& loaded = found->second;
  if (recorder_ != nullptr) recorder_->begin_run(program, stream());
  OpenRange range(device_, observation_);
  range.switch_to(program.name);
  if (observation_ == Observation::kTimes) {
    launch_timed(program, loaded);
  } else {
    launch(program, loaded);
  }
  ++loaded.runs;
  traffic_ += loaded.traffic;
}

// Returns whether it was a replay.
bool Executor::launch(const Program& program, Loaded& loaded) {
  if (replay_ && loaded.runs > 0 && !loaded.replay && !program.tasks.empty()) {
    loaded.replay = device_.capture(stream(), [&] { enqueue(program, loaded); });
  }
  if (loaded.replay) {
    loaded.replay->launch(stream());
  } else {
    enqueue(program, loaded);
  }
  return loaded.replay != nullptr;
}

// A program that is replayed is also timed as a replay, or a trace would show gaps that other steps lack.
void Executor::launch_timed(const Program& program, Loaded& loaded) {
  TimedRun& timed = timed_.emplace_back(device_, program, step_, loaded.timed_runs++ < kDetailedRuns);
  std::unique_ptr<Replay> replay;
  if (replay_ && loaded.runs > 0 && timed.is_detailed()) {
    replay = device_.capture(stream(), [&] { enqueue(program, loaded, &timed); });
  }
  stream().stamp(*timed.whole().begin);
  if (replay) {
    replay->launch(stream());
    timed.set_replayed(std::move(replay));
  } else if (timed.is_detailed()) {
    enqueue(program, loaded, &timed);
  } else if (launch(program, loaded)) {
    timed.set_replayed();
  }
  stream().stamp(*timed.whole().end);
}

std::vector<RunTimes> Executor::take_times(int64_t last_step, const Timestamp& origin) {
  std::vector<RunTimes> times;
  for (; !timed_.empty() && timed_.front().step() <= last_step; timed_.pop_front()) {
    times.push_back(timed_.front().read(origin));
  }
  return times;
}

Executor::Loaded Executor::load(const Program& program) {
  check(program.scratch_bytes <= arena_bytes_[static_cast<size_t>(Arena::kScratch)] &&
            program.host_scratch_bytes <= arena_bytes_[static_cast<size_t>(Arena::kHostScratch)],
        "the program {} does not fit the scratch arenas", program.name);
  Loaded loaded{.traffic = traffic_of(program, catalog_)};
  loaded.events.resize(program.tasks.size());
  for (const Task& task : program.tasks) {
    check(lane(task.channel).stream != nullptr, "the {} channel is not connected", name_of(task.channel));
    for (const int earlier : task.waits) {
      if (!loaded.events[earlier]) loaded.events[earlier] = device_.create_event();
    }
    if (task.channel != Channel::kCompute && std::ranges::count(loaded.side_channels, task.channel) == 0) {
      loaded.side_channels.push_back(task.channel);
    }
  }
  return loaded;
}

void Executor::enqueue(const Program& program, Loaded& loaded, const TimedRun* timed) {
  Event& start = *lane(Channel::kCompute).boundary;
  stream().record(start);
  for (const Channel channel : loaded.side_channels) lane(channel).stream->wait(start);

  OpenRange range(device_, observation_);
  std::vector<void*> arguments;
  size_t collectives = 0;
  for (size_t index = 0; index < program.tasks.size(); ++index) {
    const Task& task = program.tasks[index];
    Stream& on = *lane(task.channel).stream;
    range.switch_to(program.labels[task.label]);
    for (const int earlier : task.waits) on.wait(*loaded.events[earlier]);
    const bool recorded =
        recorder_ != nullptr && std::holds_alternative<Collective>(catalog_.at(task.entry).work);
    if (recorded) recorder_->mark_arrival(on, collectives);
    if (timed != nullptr) on.stamp(*timed->task(index).begin);
    launch_task(task, arguments);
    if (timed != nullptr) on.stamp(*timed->task(index).end);
    if (loaded.events[index]) on.record(*loaded.events[index]);
    if (recorded) recorder_->mark_finish(on, collectives++);  // after the event, so nothing waits for it
  }

  for (const Channel channel : loaded.side_channels) {
    lane(channel).stream->record(*lane(channel).boundary);
    stream().wait(*lane(channel).boundary);
  }
}

// `arguments` is only room to reuse.
void Executor::launch_task(const Task& task, std::vector<void*>& arguments) {
  arguments.clear();
  for (const Access& access : task.arguments) arguments.push_back(base_of(access.arena) + access.offset);
  const Lane& on = lane(task.channel);
  if (const auto* collective = std::get_if<Collective>(&catalog_.at(task.entry).work)) {
    on.communicator->launch(collective->spec, *on.stream, arguments);
  } else if (task.channel == Channel::kToHost) {
    on.stream->copy_to_host(arguments[1], arguments[0], task.arguments[0].bytes);
  } else if (task.channel == Channel::kToDevice) {
    on.stream->copy_to_device(arguments[1], arguments[0], task.arguments[0].bytes);
  } else {
    kernels_[task.entry]->launch(*on.stream, arguments, workspace_->data());
  }
}

Traffic Executor::take_traffic() { return std::exchange(traffic_, {}); }

std::byte* Executor::address(const Region& state) const {
  check(state.buffer == Region::kState, "a temporary has no address outside its program");
  return base_of(arena_of(state)) + state.offset;
}

void Executor::copy_out(const Region& state, std::byte* pinned) {
  if (state.on_host) return read(state, std::span(pinned, state.bytes));
  stream().copy_to_host(pinned, address(state), state.bytes);
}

void Executor::write(const Region& state, std::span<const std::byte> bytes) {
  check(std::ssize(bytes) == state.bytes, "writing {} bytes to a region of {}", bytes.size(), state.bytes);
  if (state.on_host) {
    stream().synchronize();
    std::memcpy(address(state), bytes.data(), state.bytes);
    return;
  }
  for (int64_t done = 0; done < state.bytes; done += kStagingBytes) {
    const int64_t length = std::min(kStagingBytes, state.bytes - done);
    std::memcpy(staging_->data(), bytes.data() + done, length);
    stream().copy_to_device(address(state) + done, staging_->data(), length);
    stream().synchronize();
  }
}

void Executor::read(const Region& state, std::span<std::byte> bytes) {
  check(std::ssize(bytes) == state.bytes, "reading {} bytes from a region of {}", bytes.size(), state.bytes);
  if (state.on_host) {
    stream().synchronize();
    std::memcpy(bytes.data(), address(state), state.bytes);
    return;
  }
  for (int64_t done = 0; done < state.bytes; done += kStagingBytes) {
    const int64_t length = std::min(kStagingBytes, state.bytes - done);
    stream().copy_to_host(staging_->data(), address(state) + done, length);
    stream().synchronize();
    std::memcpy(bytes.data() + done, staging_->data(), length);
  }
}

}  // namespace titan
