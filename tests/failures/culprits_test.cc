#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "torchtitan_cpp/runtime/rank_status.h"

namespace titan {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

std::string culprits(const std::vector<std::optional<RankStatus>>& statuses) {
  std::vector<std::string> hosts;
  for (size_t rank = 0; rank < statuses.size(); ++rank) hosts.push_back("node" + std::to_string(rank / 2));
  return find_culprits(statuses, hosts);
}

RankStatus waiting_in(const std::string& series, int64_t number, RankRange ranks) {
  return {.arrivals = {{series, number}},
          .waits = {{series + std::to_string(number), series, number, ranks}}};
}

// Two tensor-parallel pairs, in which rank 0 waits for 2, which waits for 3, as does 1.
std::vector<std::optional<RankStatus>> chain_to(const std::optional<RankStatus>& last) {
  return {waiting_in("gather", 5, {0, 2, 2}), waiting_in("gather", 5, {1, 2, 2}),
          waiting_in("tensor", 9, {2, 1, 2}), last};
}

TEST(Culprits, ASilentRankIsBlamedAndThoseItHoldsUpAreNot) {
  const std::string text = culprits(chain_to(std::nullopt));
  EXPECT_THAT(text, StartsWith("rank 3 on node1 never arrived at gather5, where rank 1 waits"));
  EXPECT_THAT(text, HasSubstr("does not answer"));
  EXPECT_THAT(text, Not(HasSubstr("\n")));
}

TEST(Culprits, ARankThatAnswersIsBlamedForTheCallItMissed) {
  EXPECT_EQ(culprits(chain_to(RankStatus{.arrivals = {{"gather", 5}, {"tensor", 8}}})),
            "rank 3 on node1 never arrived at tensor9, where rank 2 waits. It is alive, and stuck or slow in "
            "work of its own");
}

TEST(Culprits, ARankThatHasFailedIsNotCalledSlow) {
  EXPECT_EQ(culprits(chain_to(RankStatus{.arrivals = {{"gather", 5}, {"tensor", 8}}, .error = "disk full"})),
            "rank 3 on node1 never arrived at tensor9, where rank 2 waits. It has failed: disk full");
}

TEST(Culprits, ACallThatEveryoneReachedPointsToTheNetwork) {
  const RankStatus status = waiting_in("world", 2, {0, 1, 2});
  EXPECT_THAT(culprits({status, status}),
              StartsWith("no rank is missing from world2, where ranks 0, 1 wait"));
  EXPECT_THAT(culprits({status, waiting_in("world", 3, {0, 1, 2})}),
              StartsWith("no rank is missing from world2, where rank 0 waits"));
}

TEST(Culprits, ADeadlockNamesBothSides) {
  EXPECT_EQ(culprits({waiting_in("a", 1, {0, 1, 2}), waiting_in("b", 1, {0, 1, 2})}),
            "rank 0 on node0 never arrived at b1, where rank 1 waits. It waits in a1\n"
            "rank 1 on node0 never arrived at a1, where rank 0 waits. It waits in b1");
}

TEST(Culprits, ALargeJobGetsAShortMessage) {
  std::vector<std::optional<RankStatus>> statuses(1000, waiting_in("world", 1, {0, 1, 1000}));
  std::fill_n(statuses.begin() + 500, 20, std::nullopt);
  const std::string text = culprits(statuses);
  EXPECT_THAT(text, HasSubstr("6, 7 and 972 more wait"));
  EXPECT_THAT(text, ::testing::EndsWith("\nand 12 more ranks"));
}

TEST(Culprits, NoOneIsBlamedWhileNoOneWaits) { EXPECT_EQ(culprits({RankStatus{}, std::nullopt}), ""); }

}  // namespace
}  // namespace titan
