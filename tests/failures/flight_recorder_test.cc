#include "torchtitan_cpp/runtime/flight_recorder.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <thread>

#include "torchtitan_cpp/backends/cpu/cpu_device.h"
#include "torchtitan_cpp/base/message.h"

namespace titan {
namespace {

// The job's ranks 1, 3 and 5, as rank 3 sees them.
class OddRanks : public ProcessGroup {
 public:
  int rank() const override { return 1; }
  int size() const override { return 3; }
  int local_rank() const override { return 0; }
  int local_size() const override { return 1; }
  std::unique_ptr<ProcessGroup> split(int /*color*/, int /*key*/) override { return nullptr; }
  std::vector<std::string> all_gather(std::string_view message) override {
    return {pack_message(1), std::string(message), pack_message(5)};
  }
  std::unique_ptr<HostCollectives> host_collectives() override { return nullptr; }
  void set_timeout(double /*seconds*/) override {}
  [[noreturn]] void abort(int status) override { std::_Exit(status); }
};

// A step is an all-reduce, and then an exchange that sends to rank 5 and receives from rank 1.
class FlightRecorderTest : public ::testing::Test {
 protected:
  static constexpr int64_t kCapacity = 5;
  static constexpr size_t kMarksInAStep = 4;

  FlightRecorderTest() {
    const CollectiveSpec sum{CollectiveKind::kAllReduce, {{.count = 4}}};
    const CollectiveSpec pass{CollectiveKind::kExchange,
                              {{.count = 2, .peer = 2, .send = true}, {.count = 2, .peer = 0}}};
    Program& program = programs.emplace_back(Program{.name = "step", .labels = {"block"}});
    for (const Collective& call : {Collective{Channel::kTensor, sum}, Collective{Channel::kPipeline, pass}}) {
      program.tasks.push_back(
          {.entry = catalog.add(call, "call", false), .label = 0, .channel = call.channel});
    }
    memory = recorder.attach(*device, catalog, programs);
    recorder.join(Channel::kTensor, group);
    recorder.join(Channel::kPipeline, group);
  }

  // The device gets as far as leaving `marks` marks.
  void run(int64_t step, size_t marks) {
    recorder.begin_step(step);
    recorder.begin_run(programs.front(), *stream);
    for (size_t mark = 0; mark < marks; ++mark) {
      if (mark % 2 == 0) recorder.mark_arrival(*stream, mark / 2);
      if (mark % 2 == 1) recorder.mark_finish(*stream, mark / 2);
    }
    stream->synchronize();
  }

  OddRanks group;
  std::unique_ptr<Device> device = cpu::create_device({});
  Catalog catalog{{1, 1, 1, 1, 3, 1, 3, 6}};
  std::deque<Program> programs;
  FlightRecorder recorder{3, kCapacity};
  std::unique_ptr<Handle> memory;
  std::unique_ptr<Stream> stream = device->create_stream(StreamRole::kCompute);
};

TEST_F(FlightRecorderTest, CountsWhatItHasForgottenAndKeepsWhatIsUnfinished) {
  for (int64_t step = 1; step < 100; ++step) run(step, kMarksInAStep);
  run(100, 1);
  for (int64_t step = 101; step <= 110; ++step) run(step, 0);

  const auto [status, calls] = recorder.read();
  ASSERT_EQ(calls.size(), kCapacity + 2 * 11);
  EXPECT_EQ(calls[kCapacity - 1].state, CallState::kFinished);
  EXPECT_EQ(calls[kCapacity].state, CallState::kArrived);
  EXPECT_EQ(calls[kCapacity + 1].state, CallState::kEnqueued);
  EXPECT_EQ(calls.back().sequence, 110);
  EXPECT_EQ(status.arrivals.at("tensor"), 100);
  EXPECT_EQ(status.arrivals.at("pipeline 3 to 5"), 99);
  ASSERT_EQ(status.waits.size(), 1);
  EXPECT_EQ(status.waits[0].call, "all_reduce #100 of the tensor channel (step 100, block)");
  const auto [first, stride, count] = status.waits[0].ranks;
  EXPECT_EQ(std::tuple(first, stride, count), std::tuple(1, 2, 3));
}

TEST_F(FlightRecorderTest, AnExchangeWaitsForEachOfItsPeers) {
  run(1, kMarksInAStep);
  run(2, 3);
  const std::vector<Wait> waits = recorder.read().status.waits;
  ASSERT_EQ(waits.size(), 2);
  EXPECT_EQ(std::tuple(waits[0].series, waits[0].number, waits[0].ranks.first),
            std::tuple("pipeline 3 to 5", 2, 5));
  EXPECT_EQ(std::tuple(waits[1].series, waits[1].number, waits[1].ranks.first),
            std::tuple("pipeline 1 to 3", 2, 1));
}

TEST_F(FlightRecorderTest, AFrozenRecordIgnoresLaterMarksAndOutlivesTheDevice) {
  run(1, 1);
  recorder.freeze();
  recorder.mark_finish(*stream, 0);
  stream.reset();
  memory.reset();
  device.reset();
  EXPECT_EQ(recorder.read().calls.front().state, CallState::kArrived);
}

TEST_F(FlightRecorderTest, SeesTheDeviceMoveWhileTheHostStandsStill) {
  run(1, 1);
  const uint64_t before = recorder.activity();
  EXPECT_EQ(recorder.activity(), before);
  recorder.mark_finish(*stream, 0);
  stream->synchronize();
  EXPECT_NE(recorder.activity(), before);
}

TEST_F(FlightRecorderTest, AHostCallWaitsForItsGroup) {
  const size_t hosts = recorder.add_host_group(group);
  recorder.enter_host_call(hosts);
  EXPECT_EQ(recorder.read().status.waits.at(0).ranks.count, 3);
  recorder.leave_host_call(hosts, true);
  EXPECT_TRUE(recorder.read().status.waits.empty());
}

TEST_F(FlightRecorderTest, AHostCallInTheBackgroundIsNoProgressAndNoWaitUntilItFails) {
  const size_t hosts = recorder.add_host_group(group);
  const uint64_t before = recorder.activity();
  std::thread([&] { recorder.enter_host_call(hosts); }).join();
  EXPECT_TRUE(recorder.read().status.waits.empty());
  recorder.leave_host_call(hosts, false);
  EXPECT_EQ(recorder.read().status.waits.size(), 1);
  EXPECT_EQ(recorder.activity(), before);
}

}  // namespace
}  // namespace titan
