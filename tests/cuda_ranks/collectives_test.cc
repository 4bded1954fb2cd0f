#include <gmock/gmock.h>

#include <cmath>
#include <cstdlib>
#include <limits>
#include <numeric>

#include "tests/cuda/cuda_fixture.h"
#include "tests/mpi_support/world.h"
#include "torchtitan_cpp/base/error.h"

namespace titan::testing {
namespace {

using enum CollectiveKind;
using enum DType;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsNan;
using ::testing::ThrowsMessage;

template <typename T>
std::vector<T> counting(size_t count, int first) {
  std::vector<T> values(count);
  std::iota(values.begin(), values.end(), static_cast<T>(first));
  return values;
}

class Nccl : public CudaTest {
 protected:
  void run(const CollectiveSpec& spec, const std::vector<void*>& args) { link->launch(spec, *stream, args); }

  const int rank = world().rank();
  const int ranks = world().size();
  std::unique_ptr<Device> device = open();
  std::unique_ptr<Stream> stream = device->create_stream(StreamRole::kCommunication);
  std::unique_ptr<Communicator> link = device->connect(world());
};

TEST_F(Nccl, AllGatherMovesSegmentsOfAnyTypeInOneLaunch) {
  constexpr int kFloats = 100'003;
  const int count = std::getenv("MISMATCH_COLLECTIVES") != nullptr ? 5 + rank : 5;
  Mirrored<uint8_t> bytes(*device, count);
  Mirrored<float> floats(*device, kFloats);
  Mirrored<uint8_t> all_bytes(*device, int64_t{ranks} * count);
  Mirrored<float> all_floats(*device, int64_t{ranks} * kFloats);
  bytes.upload(*stream, counting<uint8_t>(count, rank * count));
  floats.upload(*stream, counting<float>(kFloats, rank * kFloats));
  const int64_t before = stand_in::counters().launches;
  run({kAllGather, {{count, kFloat8E4M3}, {kFloats, kFloat32}}},
      {bytes.pointer(), floats.pointer(), all_bytes.pointer(), all_floats.pointer()});
  EXPECT_EQ(stand_in::counters().launches, before + 1);
  EXPECT_EQ(all_bytes.download(*stream), counting<uint8_t>(int64_t{ranks} * count, 0));
  EXPECT_TRUE(all_floats.download(*stream) == counting<float>(int64_t{ranks} * kFloats, 0));
}

TEST_F(Nccl, ReduceScatterSumsEachShard) {
  Mirrored<float> floats(*device, 6);
  Mirrored<uint16_t> halves(*device, 3);
  Mirrored<float> float_shard(*device, 2);
  Mirrored<uint16_t> half_shard(*device, 1);
  floats.upload(*stream, counting<float>(6, 10 * rank));
  std::vector<uint16_t> bits(3);
  for (int i = 0; i < 3; ++i) store_element(kBFloat16, bits.data(), i, static_cast<float>(i + 4 * rank));
  halves.upload(*stream, bits);
  run({kReduceScatter, {{2, kFloat32}, {1, kBFloat16}}},
      {floats.pointer(), halves.pointer(), float_shard.pointer(), half_shard.pointer()});
  EXPECT_THAT(float_shard.download(*stream), ElementsAre(30 + 6 * rank, 33 + 6 * rank));
  EXPECT_EQ(load_element(kBFloat16, half_shard.download(*stream).data(), 0), 12 + 3 * rank);
}

TEST_F(Nccl, AMaximumOrdersNegativesAndCarriesNan) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const float nan = std::nanf("");
  const auto own = static_cast<float>(rank);
  Mirrored<float> values(*device, 6);
  values.upload(*stream, {own - 1.5F, -2 - own, -kInfinity, rank == 0 ? kInfinity : 0,
                          rank == 1 ? nan : kInfinity, rank == 2 ? -nan : 1});
  run({kAllReduce, {{6, kFloat32}}, Reduction::kMax}, {values.pointer(), values.pointer()});
  EXPECT_THAT(values.download(*stream), ElementsAre(0.5, -2, -kInfinity, kInfinity, IsNan(), IsNan()));
}

TEST_F(Nccl, AnExchangeGoesRoundARing) {
  Mirrored<int32_t> sent(*device, 2);
  Mirrored<int32_t> received(*device, 2);
  sent.upload(*stream, {rank, 7});
  const int previous = (rank + ranks - 1) % ranks;
  run({kExchange, {{2, kInt32, (rank + 1) % ranks, true}, {2, kInt32, previous, false}}},
      {sent.pointer(), received.pointer()});
  EXPECT_THAT(received.download(*stream), ElementsAre(previous, 7));
}

TEST_F(Nccl, AGraphReplaysAnAllReduce) {
  Mirrored<float> value(*device, 1);
  const auto sum = [&] { run({kAllReduce, {{1, kFloat32}}}, {value.pointer(), value.pointer()}); };
  value.upload(*stream, {static_cast<float>(rank)});
  sum();
  const auto replay = device->capture(*stream, sum);
  replay->launch(*stream);
  replay->launch(*stream);
  EXPECT_THAT(value.download(*stream), ElementsAre(27));
}

TEST_F(Nccl, ASendThatNobodyReceivesTimesOutAndTheDeviceStillCloses) {
  Mirrored<float> value(*device, 1);
  device->set_timeout(0.2);
  const CollectiveSpec send{kExchange, {{1, kFloat32, (rank + 1) % ranks, true}}};
  run(send, {value.pointer()});
  EXPECT_THAT([&] { stream->synchronize(); }, ThrowsMessage<Error>(HasSubstr("timed out")));
  EXPECT_THAT([&] { run(send, {value.pointer()}); }, ThrowsMessage<Error>(HasSubstr("timed out")));
}

}  // namespace
}  // namespace titan::testing
