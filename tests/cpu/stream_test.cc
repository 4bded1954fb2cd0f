#include <gmock/gmock.h>

#include <atomic>
#include <future>
#include <numeric>
#include <random>
#include <vector>

#include "torchtitan_cpp/backends/cpu/cpu_stream.h"
#include "torchtitan_cpp/base/error.h"

namespace titan::cpu {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

// Holds a stream until it is opened. A test that wrongly waits for that stream hangs.
class Gate {
 public:
  void hold(CpuStream& stream) {
    stream.enqueue([opened = promise_.get_future().share()] { opened.wait(); });
  }
  void open() { promise_.set_value(); }

 private:
  std::promise<void> promise_;
};

class Streams : public ::testing::Test {
 protected:
  void note(CpuStream& stream, int value) {
    stream.enqueue([this, value] { notes.push_back(value); });
  }

  std::vector<int> notes;
  Gate gate;
  StreamGroup group;
  CpuEvent event{group};
  CpuStream first{group};
  CpuStream second{group};
};

TEST_F(Streams, TasksRunInOrderAndDestructionWaitsForThem) {
  std::vector<int> expected(1000);
  std::iota(expected.begin(), expected.end(), 0);
  {
    CpuStream stream(group);
    for (const int value : expected) note(stream, value);
    stream.record(event);
  }
  EXPECT_EQ(notes, expected);
  event.synchronize();  // outlives its stream
}

TEST_F(Streams, AnEventWithoutARecordHoldsNothing) {
  gate.hold(first);
  event.synchronize();
  second.wait(event);
  first.record(event);
  note(second, 1);
  second.synchronize();
  gate.open();
  EXPECT_THAT(notes, ElementsAre(1));
}

TEST_F(Streams, AWaitBindsToTheRecordAtTheTimeOfTheCall) {
  note(first, 1);
  first.record(event);
  second.wait(event);
  gate.hold(first);
  note(first, 3);
  first.record(event);
  note(second, 2);
  second.synchronize();
  gate.open();
  event.synchronize();
  EXPECT_THAT(notes, ElementsAre(1, 2, 3));
}

TEST_F(Streams, ACopyReadsTheHostWhenTheStreamReachesIt) {
  int source = 1;
  int device = 0;
  int target = 0;
  gate.hold(first);
  first.copy_to_device(&device, &source, sizeof source);
  first.copy_to_host(&target, &device, sizeof source);
  source = 2;
  gate.open();
  first.synchronize();
  EXPECT_EQ(target, 2);
}

TEST_F(Streams, OneReusedEventOrdersARandomRelay) {
  CpuStream third(group);
  const std::vector streams = {&first, &second, &third};
  std::mt19937 engine(1);
  std::vector<int> expected(5000);
  std::iota(expected.begin(), expected.end(), 0);
  for (const int value : expected) {
    CpuStream& stream = *streams[engine() % streams.size()];
    stream.wait(event);
    note(stream, value);
    stream.record(event);
  }
  event.synchronize();
  EXPECT_EQ(notes, expected);
}

TEST_F(Streams, TheFirstFailureReachesEveryWaiterAndStopsLaterWork) {
  gate.hold(first);
  first.enqueue([] { fail("the cause"); });
  first.enqueue([] { fail("a consequence"); });
  first.record(event);
  second.wait(event);
  note(second, 1);
  gate.open();
  const auto throws_the_cause = ThrowsMessage<Error>(HasSubstr("the cause"));
  EXPECT_THAT([&] { second.synchronize(); }, throws_the_cause);
  EXPECT_THAT([&] { event.synchronize(); }, throws_the_cause);
  note(first, 2);
  EXPECT_THAT([&] { first.synchronize(); }, throws_the_cause);
  EXPECT_THAT([&] { CpuStream(group).synchronize(); }, throws_the_cause);
  EXPECT_THAT(notes, ElementsAre());
}

TEST_F(Streams, AFailureIsThrownOnlyWhenNothingRuns) {
  std::atomic<bool> finished = false;
  gate.hold(first);
  first.enqueue([] { fail("broken"); });
  second.enqueue([&] {
    gate.open();
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    finished = true;
  });
  EXPECT_THROW(first.synchronize(), Error);
  EXPECT_TRUE(finished);
}

}  // namespace
}  // namespace titan::cpu
