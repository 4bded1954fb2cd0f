#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <string>

#include "tests/mpi_support/world.h"

namespace titan {
namespace {

using ::testing::ElementsAre;
using testing::world;

TEST(Group, AllRanksShareThisHost) {
  EXPECT_EQ(world().size(), 8);
  EXPECT_EQ(world().local_size(), 8);
  EXPECT_EQ(world().local_rank(), world().rank());
}

TEST(Group, GathersMessagesOfAnyLength) {
  const auto message_of = [](int rank) {
    return std::string(size_t{30000} * rank, static_cast<char>(rank - 1));
  };
  const std::vector<std::string> messages = world().all_gather(message_of(world().rank()));
  ASSERT_EQ(messages.size(), 8);
  for (int rank = 0; rank < 8; ++rank) EXPECT_TRUE(messages[rank] == message_of(rank)) << rank;
  EXPECT_EQ(world().all_gather(""), std::vector<std::string>(8));
}

TEST(Group, SplitsByColorAndOrdersByKey) {
  const int rank = world().rank();
  const auto group = world().split(rank % 3, -rank);
  const std::vector<std::vector<std::string>> members = {{"6", "3", "0"}, {"7", "4", "1"}, {"5", "2"}};
  EXPECT_EQ(group->all_gather(std::to_string(rank)), members[rank % 3]);
  EXPECT_EQ(group->rank(), (7 - rank) / 3);
  EXPECT_EQ(group->local_rank(), rank);
}

TEST(Group, CollectivesOutliveTheirGroup) {
  const CollectiveSpec spec{.kind = CollectiveKind::kAllGather, .segments = {{1, DType::kInt32}}};
  int rank = world().rank();
  const int first = rank / 2 * 2;
  for (int repeat = 0; repeat < 20; ++repeat) {
    const auto collectives = world().split(first, rank)->host_collectives();
    std::array<int, 2> pair{};
    collectives->run(spec, std::array<void*, 2>{&rank, pair.data()});
    EXPECT_THAT(pair, ElementsAre(first, first + 1));
  }
}

}  // namespace
}  // namespace titan
