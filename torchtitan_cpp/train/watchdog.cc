#include "torchtitan_cpp/train/watchdog.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <ctime>
#include <random>
#include <utility>

#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/base/stopwatch.h"
#include "torchtitan_cpp/device/peer_error.h"

namespace titan {
namespace {

constexpr double kTickSeconds = 1;
constexpr double kBackendLeadSeconds = 1;  // a backend's own timeout comes first, since it can say more
constexpr double kSilenceSeconds = 3;      // without a new answer, after which no more are expected
constexpr double kSpeakerSeconds = 20;     // that the speaker has to end the job
constexpr unsigned kAbortSeconds = 10;

// False if it was cut short.
bool rest(double seconds, const std::stop_token& stop = {}) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  constexpr double kYear = 3e7;  // much more overflows the clock
  std::condition_variable_any().wait_for(lock, stop, std::chrono::duration<double>(std::min(seconds, kYear)),
                                         [] { return false; });
  return !stop.stop_requested();
}

std::string host_name() {
  std::array<char, 256> name{};
  return gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "an unknown host";
}

std::string name_launch(ProcessGroup& world) {
  const std::time_t now = std::time(nullptr);
  std::tm utc{};
  std::array<char, 32> time{};
  const size_t length = std::strftime(time.data(), time.size(), "%Y%m%d-%H%M%S", gmtime_r(&now, &utc));
  const std::string name =
      fmt::format("{}-{:08x}", std::string_view(time.data(), length), std::random_device()());
  return world.all_gather(world.rank() == 0 ? name : "").front();
}

}  // namespace

// The world, or a group split from it.
class Watchdog::WatchedGroup : public ProcessGroup {
 public:
  WatchedGroup(Watchdog& owner, ProcessGroup& group)
      : owner_(owner), group_(group), number_(owner.recorder_->add_host_group(group)) {}
  WatchedGroup(Watchdog& owner, std::unique_ptr<ProcessGroup> group) : WatchedGroup(owner, *group) {
    owned_ = std::move(group);
  }

  int rank() const override { return group_.rank(); }
  int size() const override { return group_.size(); }
  int local_rank() const override { return group_.local_rank(); }
  int local_size() const override { return group_.local_size(); }

  std::unique_ptr<ProcessGroup> split(int color, int key) override {
    return recorded([&]() -> std::unique_ptr<ProcessGroup> {
      if (owned_) return group_.split(color, key);  // other ranks would not number it alike
      return std::make_unique<WatchedGroup>(owner_, group_.split(color, key));
    });
  }
  std::vector<std::string> all_gather(std::string_view message) override {
    return recorded([&] { return group_.all_gather(message); });
  }
  std::unique_ptr<HostCollectives> host_collectives() override {
    return recorded([&] { return group_.host_collectives(); });
  }

  void set_timeout(double seconds) override {
    owner_.timeout_seconds_ = seconds;
    group_.set_timeout(seconds);
  }

  [[noreturn]] void abort(int status) override {
    group_.abort(status);
    std::_Exit(status);
  }

 private:
  template <typename Call>
  std::invoke_result_t<Call> recorded(const Call& call) {
    FlightRecorder& recorder = *owner_.recorder_;
    recorder.enter_host_call(number_);
    try {
      auto result = call();
      recorder.leave_host_call(number_, true);
      return result;
    } catch (...) {
      recorder.leave_host_call(number_, false);
      throw;
    }
  }

  Watchdog& owner_;
  ProcessGroup& group_;
  std::unique_ptr<ProcessGroup> owned_;
  size_t number_;
};

Watchdog::Watchdog(const JobConfig& config, ProcessGroup& world, int hang_status)
    : world_(world),
      hosts_(world.all_gather(host_name())),
      traces_(config, name_launch(world)),
      timeout_seconds_(static_cast<double>(config.comm.init_timeout_seconds)) {
  if (config.comm.trace_buf_size == 0 || world.size() == 1) return;
  recorder_ = std::make_unique<FlightRecorder>(world.rank(), config.comm.trace_buf_size);
  watched_world_ = std::make_unique<WatchedGroup>(*this, world);
  thread_ = std::jthread([this, hang_status](const std::stop_token& stop) { watch(stop, hang_status); });
}

// Idle time is counted in ticks, so a job that was suspended as a whole does not take itself for hung.
void Watchdog::watch(const std::stop_token& stop, int hang_status) {
  uint64_t activity = 0;
  double idle_seconds = 0;
  bool answered = false;
  while (rest(kTickSeconds, stop)) {
    const double timeout = timeout_seconds_;  // first: it is lowered only after the wait it was raised for
    const uint64_t now = recorder_->activity();
    idle_seconds = std::exchange(activity, now) == now ? idle_seconds + kTickSeconds : 0;
    if (idle_seconds == 0) continue;
    if (!answered && traces_.first_failure()) {
      const std::scoped_lock lock(reporting_);
      write_trace("");
      answered = true;
    }
    if (idle_seconds < timeout + kBackendLeadSeconds) continue;
    const std::vector<Wait> waits = recorder_->read().status.waits;
    if (waits.empty()) continue;
    abort(PeerError(fmt::format("timeout: rank {} waited {:g} s in {}", world_.rank(), timeout,
                                waits.front().call)),
          hang_status);
  }
}

void Watchdog::write_trace(const std::string& error) {
  if (recorder_) traces_.write(world_.rank(), recorder_->read(), error);
}

std::string Watchdog::inquire(const std::string& error) const {
  std::vector<std::optional<RankStatus>> statuses(world_.size());
  statuses[world_.rank()].emplace(recorder_->read().status).error = error;
  for (Stopwatch silence; silence.seconds() < kSilenceSeconds; rest(0.1)) {
    traces_.refresh();
    bool complete = true;
    for (int rank = 0; rank < world_.size(); ++rank) {
      if (statuses[rank]) continue;
      statuses[rank] = traces_.read_status(rank);
      if (statuses[rank]) silence = {};
      complete = complete && statuses[rank];
    }
    if (complete) break;
  }
  return find_culprits(statuses, hosts_);
}

void Watchdog::abort(const std::exception& cause, int status) {
  const std::scoped_lock lock(reporting_);  // for good
  if (recorder_) recorder_->freeze();
  const std::string error = cause.what();
  const bool blames_peer = dynamic_cast<const PeerError*>(&cause) != nullptr;
  const std::string report = fmt::format("rank {} on {}: {}\n", world_.rank(), hosts_[world_.rank()], error);

  if (world_.size() == 1) {
    write_log(Severity::kError, error);
  } else if (traces_.claim_failure(report)) {
    write_log(Severity::kError, error);
    write_trace(error);
    if (const std::string culprits = blames_peer && recorder_ ? inquire(error) : ""; !culprits.empty()) {
      write_log(Severity::kError,
                fmt::format("{}.\nRecent collectives are in {}", culprits, traces_.folder()));
      traces_.amend_failure(report + culprits + '\n');
    }
  } else {
    // A lost peer is a mere consequence of the first failure, and the same error again is no news.
    const bool repeats = traces_.first_failure().value_or("").ends_with(": " + error + '\n');
    if (!blames_peer && !repeats) write_log(Severity::kError, error);
    write_trace(error);
    rest(kSpeakerSeconds);
    write_log(Severity::kError, "the job first failed on " + traces_.first_failure().value_or(report));
  }
  alarm(kAbortSeconds);  // kills this process even if the launcher cannot be reached
  world_.abort(status);
  std::_Exit(status);
}

Deadline::Deadline(double seconds, std::string awaited, int status)
    : thread_([seconds, status, awaited = std::move(awaited)](const std::stop_token& stop) {
        if (!rest(seconds, stop)) return;
        write_log(Severity::kError, fmt::format("timeout: waited {:g} s for {}", seconds, awaited));
        std::_Exit(status);
      }) {}

}  // namespace titan
