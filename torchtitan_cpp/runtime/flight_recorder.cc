#include "torchtitan_cpp/runtime/flight_recorder.h"

#include <algorithm>
#include <atomic>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/device/gather.h"

namespace titan {
namespace {

using Mark = uint32_t;

constexpr size_t kMostRunsInFlight = size_t{1} << 16;

std::string when(int64_t step) { return step == 0 ? "start-up" : fmt::format("step {}", step); }

}  // namespace

// The memory that streams touch.
class FlightRecorder::Marks : public Handle {
 public:
  Marks(FlightRecorder& recorder, Device& device)
      : recorder_(recorder),
        numbers_(device.allocate_host(kMostRunsInFlight * sizeof(Mark))),
        current_(device.allocate(sizeof(Mark))),
        places_(device.allocate_host(static_cast<int64_t>(recorder.places_ * sizeof(Mark)))) {
    std::fill_n(&place(0), recorder.places_, 0);
  }

  ~Marks() override {
    recorder_.freeze();
    const std::scoped_lock lock(recorder_.mutex_);
    recorder_.marks_ = nullptr;
  }

  void announce(Stream& stream, Mark run) {
    Mark& number = reinterpret_cast<Mark*>(numbers_->data())[run % kMostRunsInFlight];
    number = run;
    stream.copy_to_device(current_->data(), &number, sizeof(Mark));
  }

  void leave(Stream& stream, size_t index) {
    stream.copy_to_host(&place(index), current_->data(), sizeof(Mark));
  }

  Mark read(size_t index) const { return std::atomic_ref(place(index)).load(std::memory_order_relaxed); }

 private:
  Mark& place(size_t index) const { return reinterpret_cast<Mark*>(places_->data())[index]; }

  FlightRecorder& recorder_;
  std::unique_ptr<Memory> numbers_;  // a ring, since a copy reads its source only when it runs
  std::unique_ptr<Memory> current_;
  std::unique_ptr<Memory> places_;  // shared by all programs, which run one after another
};

std::unique_ptr<Handle> FlightRecorder::attach(Device& device, const Catalog& catalog,
                                               const std::deque<Program>& programs) {
  const std::scoped_lock lock(mutex_);
  check(places_ == 0, "a flight recorder serves one executor");
  places_ = 2;
  for (const Program& program : programs) {
    Script& script = scripts_[&program];
    for (const Task& task : program.tasks) {
      const auto* collective = std::get_if<Collective>(&catalog.at(task.entry).work);
      if (collective == nullptr) continue;
      specs_.try_emplace(task.entry, collective->spec);
      script.push_back({task.channel, task.entry, program.labels.at(task.label)});
    }
    places_ = std::max(places_, 2 * script.size());
  }
  auto marks = std::make_unique<Marks>(*this, device);
  marks_ = marks.get();
  return marks;
}

RankRange FlightRecorder::ranks_of(ProcessGroup& group) const {
  const std::vector<int> members = gather_values(group, rank_);
  const int first = members.front();
  const RankRange range{first, members.size() > 1 ? members[1] - first : 1, group.size()};
  check(range.stride > 0 && rank_ == first + range.stride * group.rank(),
        "the flight recorder follows only groups of evenly spaced ranks");
  return range;
}

void FlightRecorder::join(Channel channel, ProcessGroup& group) {
  const RankRange ranks = ranks_of(group);
  const std::scoped_lock lock(mutex_);
  groups_.at(static_cast<size_t>(channel)) = ranks;
}

size_t FlightRecorder::add_host_group(ProcessGroup& group) {
  const RankRange ranks = ranks_of(group);
  const std::scoped_lock lock(mutex_);
  host_groups_.push_back({ranks});
  return host_groups_.size() - 1;
}

void FlightRecorder::begin_step(int64_t step) {
  const std::scoped_lock lock(mutex_);
  step_ = step;
}

void FlightRecorder::begin_run(const Program& program, Stream& compute) {
  {
    const std::scoped_lock lock(mutex_);
    const auto found = scripts_.find(&program);
    check(found != scripts_.end(), "the flight recorder does not know the program {}", program.name);
    if (found->second.empty()) return;
    runs_.push_back({&found->second, step_, ++run_count_});
    calls_kept_ += std::ssize(found->second);
    forget_old_runs();
  }
  marks_->announce(compute, run_count_);  // unlocked, since a full queue blocks the host
}

// A run is over once the device is in a later one.
void FlightRecorder::forget_old_runs() {
  const Mark current = mark_at(0);
  int64_t finished = calls_kept_;
  for (auto run = runs_.rbegin(); run != runs_.rend() && run->number >= current; ++run) {
    finished -= std::ssize(*run->script);
  }
  while (finished - std::ssize(*runs_.front().script) >= capacity_) {
    const Script* script = runs_.front().script;
    finished -= std::ssize(*script);
    calls_kept_ -= std::ssize(*script);
    ++forgotten_runs_[script];
    runs_.pop_front();
  }
}

void FlightRecorder::mark(Stream& stream, size_t place) { marks_->leave(stream, place); }

void FlightRecorder::enter_host_call(size_t group) {
  const std::scoped_lock lock(mutex_);
  HostGroup& entered = host_groups_.at(group);
  if (entered.failed) return;
  ++entered.calls;
  entered.waiting = std::this_thread::get_id() == foreground_;
  if (entered.waiting) ++host_activity_;
}

void FlightRecorder::leave_host_call(size_t group, bool succeeded) {
  const std::scoped_lock lock(mutex_);
  HostGroup& left = host_groups_.at(group);
  if (left.waiting) ++host_activity_;
  left.failed = left.failed || !succeeded;
  left.waiting = left.failed;
}

void FlightRecorder::freeze() {
  const std::scoped_lock lock(mutex_);
  std::vector<Mark> marks(places_);
  for (size_t place = 0; place < places_; ++place) marks[place] = mark_at(place);
  frozen_marks_ = std::move(marks);
}

Mark FlightRecorder::mark_at(size_t place) const {
  if (!frozen_marks_.empty()) return frozen_marks_[place];
  return marks_ == nullptr ? 0 : marks_->read(place);
}

uint64_t FlightRecorder::activity() const {
  const std::scoped_lock lock(mutex_);
  uint64_t sum = run_count_ + host_activity_;
  for (size_t place = 0; place < places_; ++place) sum += mark_at(place);
  return sum;
}

CallState FlightRecorder::state_of(const Run& run, size_t index) const {
  if (mark_at(2 * index + 1) >= run.number) return CallState::kFinished;
  return mark_at(2 * index) >= run.number ? CallState::kArrived : CallState::kEnqueued;
}

// The series in which a call takes a turn, and with whom.
std::vector<Wait> FlightRecorder::needs_of(const Site& site) const {
  const CollectiveSpec& spec = specs_.at(site.entry);
  const RankRange& group = groups_.at(static_cast<size_t>(site.channel));
  const std::string channel(name_of(site.channel));
  if (spec.kind != CollectiveKind::kExchange) return {{.series = channel, .ranks = group}};
  std::vector<Wait> needs;
  for (const Segment& segment : spec.segments) {
    const int peer = group.first + group.stride * segment.peer;
    const auto [from, to] = segment.send ? std::pair(rank_, peer) : std::pair(peer, rank_);
    needs.push_back({.series = fmt::format("{} {} to {}", channel, from, to), .ranks = {.first = peer}});
  }
  return needs;
}

FlightRecord FlightRecorder::read() const {
  const std::scoped_lock lock(mutex_);
  std::array<int64_t, kChannelCount> sequences{};
  FlightRecord record;
  std::map<std::string, int64_t>& arrivals = record.status.arrivals;
  for (const auto& [script, runs] : forgotten_runs_) {
    for (const Site& site : *script) {
      sequences.at(static_cast<size_t>(site.channel)) += runs;
      for (const Wait& need : needs_of(site)) arrivals[need.series] += runs;
    }
  }

  for (const Run& run : runs_) {
    for (size_t index = 0; index < run.script->size(); ++index) {
      const Site& site = (*run.script)[index];
      const CollectiveSpec& spec = specs_.at(site.entry);
      const int64_t sequence = ++sequences.at(static_cast<size_t>(site.channel));
      const CallState state = state_of(run, index);
      record.calls.push_back({run.step, site.channel, sequence, describe(spec), site.label, state});
      if (state == CallState::kEnqueued) continue;
      for (Wait& need : needs_of(site)) {
        need.number = ++arrivals[need.series];
        if (state == CallState::kFinished) continue;
        need.call = fmt::format("{} #{} of the {} channel ({}, {})", name_of(spec.kind), sequence,
                                name_of(site.channel), when(run.step), site.label);
        record.status.waits.push_back(std::move(need));
      }
    }
  }
  const auto unfinished = std::ranges::find_if(
      record.calls, [](const RecordedCall& call) { return call.state != CallState::kFinished; });
  record.calls.erase(record.calls.begin(),
                     unfinished - std::min<int64_t>(capacity_, unfinished - record.calls.begin()));

  for (size_t number = 0; number < host_groups_.size(); ++number) {
    const HostGroup& group = host_groups_[number];
    const std::string series = fmt::format("host group {}", number);
    arrivals[series] = group.calls;
    if (!group.waiting) continue;
    const std::string call = fmt::format("meeting #{} of {} ({})", group.calls, series, when(step_));
    record.status.waits.push_back({call, series, group.calls, group.ranks});
  }
  return record;
}

}  // namespace titan
