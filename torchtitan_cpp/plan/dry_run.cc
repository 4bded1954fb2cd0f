#include "torchtitan_cpp/plan/dry_run.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/train/weights.h"

namespace titan {
namespace {

// Writes where the peers' data would land, so that those pages count as they do in a real job.
class AbsentPeers final : public Communicator {
 public:
  AbsentPeers(Device& device, int ranks) : ranks_(ranks), zeros_(device.allocate_host(kZeroBytes)) {
    std::memset(zeros_->data(), 0, kZeroBytes);
  }

  void launch(const CollectiveSpec& spec, Stream& stream, std::span<void* const> args) override {
    const std::span<void* const> outputs = args.last(spec.segments.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (spec.segments[i].send) continue;
      const int64_t bytes = spec.segments[i].bytes() * (has_output_shares(spec.kind) ? ranks_ : 1);
      for (int64_t done = 0; done < bytes; done += kZeroBytes)
        stream.copy_to_device(static_cast<std::byte*>(outputs[i]) + done, zeros_->data(),
                              std::min(kZeroBytes, bytes - done));
    }
  }

 private:
  static constexpr int64_t kZeroBytes = int64_t{1} << 18;

  int ranks_;
  std::unique_ptr<Memory> zeros_;
};

// A group of which only this rank exists. It can be counted, but not talked to.
class ImaginedGroup final : public ProcessGroup {
 public:
  explicit ImaginedGroup(int ranks) : ranks_(ranks) {}

  int rank() const override { return 0; }
  int size() const override { return ranks_; }
  int local_rank() const override { return 0; }
  int local_size() const override { return 1; }
  void set_timeout(double /*seconds*/) override {}
  std::unique_ptr<ProcessGroup> split(int /*color*/, int /*key*/) override { absent(); }
  std::vector<std::string> all_gather(std::string_view /*message*/) override { absent(); }
  std::unique_ptr<HostCollectives> host_collectives() override { absent(); }
  void abort(int /*status*/) override { absent(); }

 private:
  [[noreturn]] static void absent() { fail("a dry run has no other ranks"); }

  int ranks_;
};

// The real device, but for its communicators.
class LoneDevice final : public Device {
 public:
  explicit LoneDevice(Device& real) : real_(real) {}

  std::unique_ptr<Communicator> connect(ProcessGroup& group) override {
    return std::make_unique<AbsentPeers>(real_, group.size());
  }

  DeviceInfo info() const override { return real_.info(); }
  std::unique_ptr<Memory> allocate(int64_t bytes) override { return real_.allocate(bytes); }
  std::unique_ptr<Memory> allocate_host(int64_t bytes) override { return real_.allocate_host(bytes); }
  std::unique_ptr<Stream> create_stream(StreamRole role) override { return real_.create_stream(role); }
  std::unique_ptr<Event> create_event() override { return real_.create_event(); }
  std::unique_ptr<Timestamp> create_timestamp() override { return real_.create_timestamp(); }
  std::vector<std::unique_ptr<Kernel>> prepare(std::span<const KernelRequest> requests,
                                               const CompileOptions& options,
                                               CompileReport& report) override {
    return real_.prepare(requests, options, report);
  }
  std::unique_ptr<Replay> capture(Stream& origin, const std::function<void()>& enqueue) override {
    return real_.capture(origin, enqueue);
  }
  void set_timeout(double seconds) override { real_.set_timeout(seconds); }

 private:
  Device& real_;
};

// Up to a constant.
int64_t bytes_in_use(const Device& device) {
  const DeviceInfo info = device.info();
  if (info.kind == DeviceKind::kCuda) return -info.available_bytes;
  int64_t mapped_pages = 0;
  int64_t resident_pages = 0;
  check(static_cast<bool>(std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages),
        "cannot read /proc/self/statm");
  return resident_pages * sysconf(_SC_PAGESIZE);
}

}  // namespace

int64_t measure_step_memory(const JobPlan& plan, Device& device) {
  const int64_t before = bytes_in_use(device);
  LoneDevice lone(device);
  Engine engine(plan, lone);
  for (int index = 0; index < kChannelCount; ++index) {
    const auto channel = static_cast<Channel>(index);
    ImaginedGroup group(plan.catalog().ranks(channel));
    if (group.size() > 1) engine.executor().connect(channel, group);
  }
  write_weights(engine, random_weights(plan.config().debug.seed));
  engine.start();
  const JobConfig::Training& training = plan.config().training;
  const std::vector<int32_t> samples(plan.rounds() * training.batch_size * (training.seq_len + 1));
  engine.enqueue_step(1, {samples, samples}, plan.global_batch() * training.seq_len);
  engine.finish_step();
  return bytes_in_use(device) - before;
}

}  // namespace titan
