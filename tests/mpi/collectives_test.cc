// Both routes against the same scalar loops, bit for bit.
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "tests/mpi_support/world.h"
#include "torchtitan_cpp/base/error.h"

namespace titan {
namespace {

using testing::first_ranks;
using testing::world;
using Bytes = std::vector<unsigned char>;

// Spread over many binades, so that a sum in another order has other bits.
float value_at(int rank, size_t segment, int64_t index) {
  uint64_t hash = (static_cast<uint64_t>(index) * 512 + segment * 8 + rank + 1) * 0x9e3779b97f4a7c15;
  hash = (hash ^ (hash >> 31)) * 0xd6e8feb86659fd93;
  return static_cast<float>(static_cast<int32_t>(hash >> 32)) * 0x1p-32F *
         static_cast<float>(1 << (hash >> 8 & 7));
}

Bytes input_of(const CollectiveSpec& spec, size_t segment, int rank, int ranks) {
  const DType dtype = spec.segments[segment].dtype;
  const int64_t count = spec.segments[segment].count * (has_input_shares(spec.kind) ? ranks : 1);
  Bytes bytes(count * size_of(dtype));
  for (int64_t i = 0; i < count; ++i) store_element(dtype, bytes.data(), i, value_at(rank, segment, i));
  return bytes;
}

Bytes expected_output(const CollectiveSpec& spec, size_t segment, int rank, int ranks) {
  Bytes bytes;
  if (has_output_shares(spec.kind)) {
    const int64_t length = spec.segments[segment].bytes();
    for (int peer = 0; peer < ranks; ++peer) {
      const Bytes input = input_of(spec, segment, peer, ranks);
      const auto share = input.begin() + (has_input_shares(spec.kind) ? rank * length : 0);
      bytes.insert(bytes.end(), share, share + length);
    }
    return bytes;
  }
  const DType dtype = spec.segments[segment].dtype;
  const int64_t count = spec.segments[segment].count;
  const int64_t first = spec.kind == CollectiveKind::kReduceScatter ? rank * count : 0;
  bytes.resize(count * size_of(dtype));
  for (int64_t i = 0; i < count; ++i) {
    float result = round_to(dtype, value_at(0, segment, first + i));
    for (int peer = 1; peer < ranks; ++peer) {
      const float value = round_to(dtype, value_at(peer, segment, first + i));
      result = spec.reduction == Reduction::kSum ? result + value : std::max(result, value);
    }
    store_element(dtype, bytes.data(), i, result);
  }
  return bytes;
}

void expect_correct(HostCollectives& collectives, const ProcessGroup& group, const CollectiveSpec& spec,
                    bool in_place = false) {
  constexpr size_t kGuardBytes = 16;
  constexpr unsigned char kGuard = 0xa5;
  const size_t segments = spec.segments.size();
  std::vector<Bytes> inputs(segments);
  std::vector<Bytes> outputs(segments);
  std::vector<Bytes> expected(segments);
  std::vector<void*> args(2 * segments);
  for (size_t i = 0; i < segments; ++i) {
    inputs[i] = input_of(spec, i, group.rank(), group.size());
    expected[i] = expected_output(spec, i, group.rank(), group.size());
    expected[i].resize(expected[i].size() + kGuardBytes, kGuard);
    if (in_place) outputs[i] = inputs[i];
    outputs[i].resize(expected[i].size(), kGuard);
    args[i] = in_place ? outputs[i].data() : inputs[i].data();
    args[segments + i] = outputs[i].data();
  }
  collectives.run(spec, args);
  for (size_t i = 0; i < segments; ++i) {
    EXPECT_TRUE(outputs[i] == expected[i])
        << "segment " << i << " of " << describe(spec) << " on " << group.size();
  }
}

CollectiveSpec random_spec(std::mt19937& random) {
  constexpr std::array kKinds = {CollectiveKind::kAllGather, CollectiveKind::kReduceScatter,
                                 CollectiveKind::kAllReduce, CollectiveKind::kAllToAll};
  constexpr std::array kTypes = {DType::kFloat32, DType::kBFloat16, DType::kFloat8E4M3, DType::kInt32};
  CollectiveSpec spec{.kind = kKinds[random() % kKinds.size()]};
  const bool gathers = has_output_shares(spec.kind);
  if (!gathers && random() % 3 == 0) spec.reduction = Reduction::kMax;
  spec.segments.resize(1 + random() % 5);
  for (Segment& segment : spec.segments) {
    const int64_t limit = int64_t{2} << (random() % 14);
    segment.count = 1 + static_cast<int64_t>(random()) % limit;
    segment.dtype = kTypes[random() % (gathers ? 4 : 2)];
  }
  return spec;
}

int mapped_windows() {
  std::ifstream maps("/proc/self/maps");
  int windows = 0;
  for (std::string line; std::getline(maps, line);)
    windows += line.find("memfd:titan") != std::string::npos ? 1 : 0;
  return windows;
}

enum class Route : uint8_t { kSharedMemory, kMessages };

class Collectives : public ::testing::TestWithParam<Route> {
 protected:
  // One rank's refusal of shared memory must move them all to messages.
  void SetUp() override {
    const bool off = GetParam() == Route::kMessages && world().rank() == 0;
    setenv("TITAN_MPI_SHARED_MEMORY", off ? "0" : "1", 1);
  }
  void TearDown() override { unsetenv("TITAN_MPI_SHARED_MEMORY"); }
};

TEST_P(Collectives, TakeTheChosenRouteAndReleaseIt) {
  auto collectives = world().host_collectives();
  EXPECT_EQ(mapped_windows(), GetParam() == Route::kSharedMemory ? 1 : 0);
  collectives.reset();
  EXPECT_EQ(mapped_windows(), 0);
}

TEST_P(Collectives, MatchScalarLoopsOnRandomSegments) {
  for (const int ranks : {1, 2, 3, 5, 8}) {
    const auto group = first_ranks(ranks);
    if (!group) continue;
    const auto collectives = group->host_collectives();
    std::mt19937 random(ranks);
    for (int trial = 0; trial < 30; ++trial) {
      const CollectiveSpec spec = random_spec(random);
      expect_correct(*collectives, *group, spec, spec.kind == CollectiveKind::kAllReduce && trial % 2 == 0);
    }
  }
}

TEST_P(Collectives, SpanManyRounds) {
  const std::vector<Segment> segments = {
      {3, DType::kBFloat16}, {300001, DType::kFloat32}, {1, DType::kFloat32}, {270001, DType::kBFloat16}};
  for (const int ranks : {2, 3}) {
    const auto group = first_ranks(ranks);
    if (!group) continue;
    const auto collectives = group->host_collectives();
    expect_correct(*collectives, *group, {CollectiveKind::kAllGather, segments});
    expect_correct(*collectives, *group, {CollectiveKind::kReduceScatter, segments});
    expect_correct(*collectives, *group, {CollectiveKind::kAllReduce, segments}, true);
  }
}

TEST_P(Collectives, CarryNanFromAnyRank) {
  constexpr int kCount = 67;
  const auto collectives = world().host_collectives();
  for (const DType dtype : {DType::kFloat32, DType::kBFloat16}) {
    for (const Reduction reduction : {Reduction::kSum, Reduction::kMax}) {
      std::array<float, kCount> data{};
      for (int i = 0; i < kCount; ++i) {
        store_element(dtype, data.data(), i,
                      i % 9 == world().rank() ? std::numeric_limits<float>::quiet_NaN() : 1);
      }
      collectives->run({CollectiveKind::kAllReduce, {{kCount, dtype}}, reduction},
                       std::array<void*, 2>{data.data(), data.data()});
      for (int i = 0; i < kCount; ++i)
        EXPECT_EQ(std::isnan(load_element(dtype, data.data(), i)), i % 9 < 8) << i;
    }
  }
}

TEST_P(Collectives, RunOnSeveralThreadsAtOnce) {
  std::array<std::unique_ptr<HostCollectives>, 3> instances;
  for (auto& instance : instances) instance = world().host_collectives();
  std::array<std::jthread, 3> threads;
  for (size_t i = 0; i < threads.size(); ++i) {
    threads[i] = std::jthread([&, i] {
      std::mt19937 random(100 + i);
      for (int trial = 0; trial < 10; ++trial) expect_correct(*instances[i], world(), random_spec(random));
    });
  }
}

INSTANTIATE_TEST_SUITE_P(Routes, Collectives, ::testing::Values(Route::kSharedMemory, Route::kMessages),
                         [](const auto& route) { return route.index == 0 ? "SharedMemory" : "Messages"; });

TEST(Exchange, PassesSegmentsRoundARingInOrder) {
  constexpr int kCount = 100000;
  for (const int ranks : {1, 2, 8}) {
    const auto group = first_ranks(ranks);
    if (!group) continue;
    const int next = (group->rank() + 1) % ranks;
    const int previous = (group->rank() + ranks - 1) % ranks;
    std::vector<int> first(kCount, group->rank());
    std::vector<int> second(kCount, group->rank() + 100);
    std::vector<int> first_received(kCount, -1);
    std::vector<int> second_received(kCount, -1);
    const Segment send{kCount, DType::kInt32, next, true};
    const Segment receive{kCount, DType::kInt32, previous, false};
    group->host_collectives()->run(
        {CollectiveKind::kExchange, {send, send, receive, receive}},
        std::array<void*, 4>{first.data(), second.data(), first_received.data(), second_received.data()});
    EXPECT_EQ(first_received, std::vector<int>(kCount, previous));
    EXPECT_EQ(second_received, std::vector<int>(kCount, previous + 100));
  }
}

TEST(Exchange, MovesMoreElementsThanAnIntCounts) {
  constexpr int64_t kGiB = int64_t{1} << 30;
  constexpr int64_t kCount = 2 * kGiB + 5;
  constexpr int64_t kBlock = int64_t{1} << 22;
  constexpr std::array<int64_t, 4> kMarks = {0, kGiB - 1, kGiB, kCount - 1};
  const auto group = first_ranks(2);
  if (!group) return;

  // Blocks without a mark all map one small file, so the array takes almost no memory.
  constexpr int kAccess = PROT_READ | PROT_WRITE;
  auto* data = static_cast<char*>(mmap(nullptr, kCount, kAccess, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  ASSERT_NE(data, MAP_FAILED);
  const int filler = memfd_create("filler", 0);
  ASSERT_EQ(ftruncate(filler, kBlock), 0);
  for (int64_t block = 0; block < kCount / kBlock; ++block) {
    if (std::ranges::any_of(kMarks, [&](int64_t mark) { return mark / kBlock == block; })) continue;
    ASSERT_NE(mmap(data + block * kBlock, kBlock, kAccess, MAP_SHARED | MAP_FIXED | MAP_POPULATE, filler, 0),
              MAP_FAILED);
  }

  const bool sends = group->rank() == 0;
  for (size_t i = 0; i < kMarks.size(); ++i) data[kMarks[i]] = static_cast<char>(sends ? i + 1 : 0);
  group->host_collectives()->run(
      {CollectiveKind::kExchange, {{kCount, DType::kFloat8E4M3, 1 - group->rank(), sends}}},
      std::array<void*, 1>{data});
  for (size_t i = 0; i < kMarks.size(); ++i) EXPECT_EQ(data[kMarks[i]], i + 1);
  munmap(data, kCount);
  close(filler);
}

TEST(Arguments, AreCheckedBeforeAnythingIsSent) {
  const auto collectives = world().host_collectives();
  int value = 0;
  const std::array<void*, 1> one{&value};
  const std::array<void*, 2> two{&value, &value};
  EXPECT_THROW(collectives->run({CollectiveKind::kAllReduce, {{1, DType::kInt32}}}, two), Error);
  EXPECT_THROW(collectives->run({CollectiveKind::kAllReduce, {{1, DType::kFloat32}}}, one), Error);
  EXPECT_THROW(collectives->run({CollectiveKind::kExchange, {{1, DType::kInt32, 8, true}}}, one), Error);
}

}  // namespace
}  // namespace titan
