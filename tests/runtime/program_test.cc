// The memory plan, the derived events, and the verifier that checks both.
#include <gmock/gmock.h>

#include <random>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/message.h"
#include "torchtitan_cpp/runtime/program_builder.h"
#include "torchtitan_cpp/runtime/verifier.h"

namespace titan {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

TEST(MemoryPlan, NeverOverlapsBuffersThatLiveTogetherAndWastesLittle) {
  std::mt19937 random(1);
  int64_t planned = 0;
  int64_t needed = 0;
  for (int trial = 0; trial < 50; ++trial) {
    std::vector<PlannedBuffer> buffers(60);
    std::vector<int64_t> live(120);
    for (PlannedBuffer& buffer : buffers) {
      buffer.bytes = 1 + static_cast<int64_t>(random() % 100000);
      buffer.use_at(static_cast<int>(random() % 100));
      buffer.use_at(buffer.first_use + static_cast<int>(random() % 20));
      for (int time = buffer.first_use; time <= buffer.last_use; ++time) live[time] += buffer.bytes;
    }
    const int64_t size = plan_memory(buffers);
    planned += size;
    needed += std::ranges::max(live);
    for (const PlannedBuffer& a : buffers) {
      EXPECT_EQ(a.offset % kBufferAlignment, 0);
      EXPECT_LE(a.offset + a.bytes, size);
      for (const PlannedBuffer& b : buffers) {
        const bool together = &a != &b && a.first_use <= b.last_use && b.first_use <= a.last_use;
        EXPECT_FALSE(together && a.offset < b.offset + b.bytes && b.offset < a.offset + a.bytes);
      }
    }
  }
  EXPECT_LE(planned, needed * 115 / 100);
}

class Programs : public ::testing::Test {
 protected:
  // Kernels, collectives and copies on five channels, over overlapping parts of the state and short-lived
  // temporaries.
  Program random_program(uint32_t seed) {
    std::mt19937 random(seed);
    ProgramBuilder builder("random", catalog, false);
    const auto part = [&] { return values.elements(static_cast<int64_t>(random() % 56), 8); };
    for (int i = 0; i < 30; ++i) {
      const Array copy = builder.temporary(Matrix{1, 8});
      builder.rows("copy", {part()}, {copy}, [](RowBuilder& b) { b.store(b.input(0), DType::kFloat32); });
      builder.all_reduce(static_cast<Channel>(1 + random() % 2), {random() % 2 == 0 ? copy : part()},
                         Reduction::kSum);
      if (random() % 2 == 0) builder.add_into(part(), copy);
      if (random() % 3 == 0)
        builder.add_into(offloaded.elements(static_cast<int64_t>(random() % 8), 8), part());
    }
    return std::move(builder).finish();
  }

  void expect_fault(const Program& program, const char* words) {
    EXPECT_THAT([&] { verify_memory(program, catalog, state); }, ThrowsMessage<Error>(HasSubstr(words)));
  }

  Catalog catalog{{1, 2, 2, 2, 2, 2, 2, 2}};
  StateLayout state;
  Array values = state.add("values", {1, 64});
  Array offloaded = state.add("offloaded", {1, 16}, MemoryKind::kWeights, true);
};

TEST_F(Programs, DerivedWaitsSufficeAndEachIsNeeded) {
  for (uint32_t seed = 0; seed < 30; ++seed) {
    const Program program = random_program(seed);
    verify_memory(program, catalog, state);
    int waits = 0;
    for (size_t task = 0; task < program.tasks.size(); ++task) {
      for (int i = 0; i < std::ssize(program.tasks[task].waits); ++i, ++waits) {
        Program damaged = program;
        damaged.tasks[task].waits.erase(damaged.tasks[task].waits.begin() + i);
        expect_fault(damaged, "races with");
      }
    }
    EXPECT_GT(waits, 10);
  }
}

TEST_F(Programs, TheVerifierNamesDamagedTasks) {
  const auto damaged = [&](const std::function<void(Task&)>& damage) {
    Program program = random_program(0);
    damage(program.tasks[0]);
    return program;
  };
  expect_fault(damaged([](Task& task) { task.arguments[0].offset = 1 << 20; }), "outside its arena");
  expect_fault(damaged([](Task& task) { task.arguments[1].writes = false; }), "misdeclares");
  expect_fault(damaged([](Task& task) { task.arguments[0].bytes = 4; }), "misdeclares");
  expect_fault(damaged([](Task& task) { task.arguments[0] = {Arena::kHostState, false, 0, 32}; }),
               "the host's memory");
  expect_fault(damaged([](Task& task) { task.waits = {3}; }), "a later one");
  expect_fault(damaged([](Task& task) {
                 task.arguments[0].offset = 0;
                 task.arguments[1] = {Arena::kState, true, 4, 32};
               }),
               "overwrites");
}

TEST_F(Programs, ReadingATemporaryThatNothingWroteIsAnError) {
  ProgramBuilder builder("early", catalog, false);
  EXPECT_THAT([&] { builder.add_into(values, builder.temporary(values.shape)); },
              ThrowsMessage<Error>(HasSubstr("nothing wrote")));
}

TracedCall exchange(std::vector<Segment> segments) {
  return {Channel::kPipeline, {CollectiveKind::kExchange, std::move(segments)}, "a tick"};
}
Segment to(int peer, int64_t count = 8) { return {count, DType::kFloat32, peer, true}; }
Segment from(int peer, int64_t count = 8) { return {count, DType::kFloat32, peer, false}; }
TracedCall everyone(int64_t count) {
  return {Channel::kWorld, {CollectiveKind::kAllReduce, {{count}}}, "the norm"};
}

void verify_sent(std::vector<Trace> traces) {
  for (Trace& trace : traces) trace = unpack_message<Trace>(pack_message(trace));
  verify_communication(traces);
}

void expect_bad_traces(const std::vector<Trace>& traces, const char* words) {
  EXPECT_THAT([&] { verify_sent(traces); }, ThrowsMessage<Error>(HasSubstr(words)));
}

TEST(Communication, SendsThatCrossMustShareAGroup) {
  EXPECT_NO_THROW(
      verify_sent({{exchange({to(1), from(1)}), everyone(4)}, {exchange({to(0), from(0)}), everyone(4)}}));
  expect_bad_traces({{exchange({to(1)}), exchange({from(1)})}, {exchange({to(0)}), exchange({from(0)})}},
                    "deadlock");
}

TEST(Communication, MismatchesAreNamed) {
  expect_bad_traces({{exchange({to(1)})}, {exchange({from(0, 9)})}}, "f32[9] from 0");
  expect_bad_traces({{exchange({to(1)})}, {}}, "pipeline rank 0 waits at exchange f32[8] to 1 in a tick");
  expect_bad_traces({{everyone(4)}, {everyone(5)}}, "all_reduce f32[5]");
  expect_bad_traces({{everyone(4), exchange({to(1)})}, {exchange({from(0)}), everyone(4)}}, "deadlock");
  expect_bad_traces({{exchange({to(2)})}, {}}, "peer 2");
}

}  // namespace
}  // namespace titan
