#include "torchtitan_cpp/runtime/executor.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/runtime/checked_kernel.h"
#include "torchtitan_cpp/runtime/memory_plan.h"

namespace titan {
namespace {

constexpr int64_t kStagingBytes = int64_t{4} << 20;

}  // namespace

Executor::Executor(Device& device, const Catalog& catalog, const ExecutorOptions& options)
    : device_(device),
      catalog_(catalog),
      replay_(options.replay && !options.check_kernel_access),
      kernels_(catalog.entries().size()) {
  std::vector<KernelRequest> requests;
  for (const CatalogEntry& entry : catalog.entries()) {
    if (const auto* spec = std::get_if<KernelSpec>(&entry.work))
      requests.push_back({*spec, entry.name, entry.generate});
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
}

void Executor::record_to(FlightRecorder& recorder, const std::deque<Program>& programs) {
  recorder_memory_ = recorder.attach(device_, catalog_, programs);
  recorder_ = &recorder;
}

void Executor::begin_step(int64_t step) {
  if (recorder_ != nullptr) recorder_->begin_step(step);
}

void Executor::allocate(int64_t state_bytes, int64_t scratch_bytes) {
  state_ = device_.allocate(std::max(state_bytes, kBufferAlignment));
  scratch_ = device_.allocate(std::max(scratch_bytes, kBufferAlignment));
  workspace_ = device_.allocate(std::max(workspace_bytes_, kBufferAlignment));
  staging_ = device_.allocate_host(kStagingBytes);
  scratch_bytes_ = scratch_bytes;
}

void Executor::connect(Channel channel, ProcessGroup& group) {
  check(group.size() == catalog_.ranks(channel), "the {} channel has {} ranks, not {}", name_of(channel),
        group.size(), catalog_.ranks(channel));
  if (recorder_ != nullptr) recorder_->join(channel, group);
  lane(channel) = {device_.connect(group), device_.create_event(),
                   device_.create_stream(StreamRole::kCommunication)};
}

void Executor::run(const Program& program) {
  auto found = loaded_.find(&program);
  if (found == loaded_.end()) found = loaded_.emplace(&program, load(program)).first;
  Loaded& loaded = found->second;
  if (recorder_ != nullptr) recorder_->begin_run(program, stream());
  if (replay_ && loaded.runs == 1 && !program.tasks.empty()) {
    loaded.replay = device_.capture(stream(), [&] { enqueue(program, loaded); });
  }
  if (loaded.replay) {
    loaded.replay->launch(stream());
  } else {
    enqueue(program, loaded);
  }
  ++loaded.runs;
  traffic_ += loaded.traffic;
}

Executor::Loaded Executor::load(const Program& program) {
  check(program.scratch_bytes <= scratch_bytes_, "the program {} does not fit the scratch arena",
        program.name);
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

void Executor::enqueue(const Program& program, Loaded& loaded) {
  Event& start = *lane(Channel::kCompute).boundary;
  stream().record(start);
  for (const Channel channel : loaded.side_channels) lane(channel).stream->wait(start);

  std::vector<void*> arguments;
  size_t collectives = 0;
  for (size_t index = 0; index < program.tasks.size(); ++index) {
    const Task& task = program.tasks[index];
    const Lane& on = lane(task.channel);
    for (const int earlier : task.waits) on.stream->wait(*loaded.events[earlier]);
    arguments.clear();
    for (const Access& access : task.arguments) {
      arguments.push_back((access.arena == Arena::kState ? state_ : scratch_)->data() + access.offset);
    }
    const auto* collective = std::get_if<Collective>(&catalog_.at(task.entry).work);
    const bool recorded = collective != nullptr && recorder_ != nullptr;
    if (recorded) recorder_->mark_arrival(*on.stream, collectives);
    if (collective != nullptr) {
      on.communicator->launch(collective->spec, *on.stream, arguments);
    } else {
      kernels_[task.entry]->launch(*on.stream, arguments, workspace_->data());
    }
    if (loaded.events[index]) on.stream->record(*loaded.events[index]);
    if (recorded)
      recorder_->mark_finish(*on.stream, collectives++);  // after the event, so nothing waits for it
  }

  for (const Channel channel : loaded.side_channels) {
    lane(channel).stream->record(*lane(channel).boundary);
    stream().wait(*lane(channel).boundary);
  }
}

Traffic Executor::take_traffic() { return std::exchange(traffic_, {}); }

std::byte* Executor::address(const Region& state) const {
  check(state.buffer == Region::kState, "a temporary has no address outside its program");
  return state_->data() + state.offset;
}

void Executor::write(const Region& state, std::span<const std::byte> bytes) {
  check(std::ssize(bytes) == state.bytes, "writing {} bytes to a region of {}", bytes.size(), state.bytes);
  for (int64_t done = 0; done < state.bytes; done += kStagingBytes) {
    const int64_t length = std::min(kStagingBytes, state.bytes - done);
    std::memcpy(staging_->data(), bytes.data() + done, length);
    stream().copy_to_device(address(state) + done, staging_->data(), length);
    stream().synchronize();
  }
}

void Executor::read(const Region& state, std::span<std::byte> bytes) {
  check(std::ssize(bytes) == state.bytes, "reading {} bytes from a region of {}", bytes.size(), state.bytes);
  for (int64_t done = 0; done < state.bytes; done += kStagingBytes) {
    const int64_t length = std::min(kStagingBytes, state.bytes - done);
    stream().copy_to_host(staging_->data(), address(state) + done, length);
    stream().synchronize();
    std::memcpy(bytes.data() + done, staging_->data(), length);
  }
}

}  // namespace titan
