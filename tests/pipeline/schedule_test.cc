// Every named schedule, for 1 to 8 ranks and 1 to 32 microbatches.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <map>
#include <random>

#include "parallelisms/pipeline_orders.h"
#include "torchtitan_cpp/base/files.h"
#include "torchtitan_cpp/base/numbers.h"

namespace titan {
namespace {

using enum ActionKind;

PipelineSchedule with_equal_stages(std::string_view name, const PipelineShape& shape) {
  return time_actions(find_schedule(name).orders(shape),
                      std::vector<StageCost>(shape.ranks * shape.stages_per_rank));
}

void for_each_shape(std::string_view name, const std::function<void(const PipelineShape&)>& test) {
  const NamedSchedule& named = find_schedule(name);
  for (int per_rank = 1; per_rank <= 3; ++per_rank) {
    if (!named.allows_other_counts && per_rank != named.default_stages_per_rank) continue;
    for (int ranks = 1; ranks <= 8; ++ranks) {
      for (int microbatches = 1; microbatches <= 32 && !::testing::Test::HasFailure(); ++microbatches) {
        SCOPED_TRACE(
            fmt::format("{}: {} ranks x {} stages, {} microbatches", name, ranks, per_rank, microbatches));
        test({ranks, per_rank, microbatches});
      }
    }
  }
}

// Follows each microbatch down the stages and back.
void expect_complete(const PipelineSchedule& schedule, const PipelineShape& shape) {
  ASSERT_EQ(schedule.stages(), shape.ranks * shape.stages_per_rank);
  std::map<Action, TimedAction> listed;
  for (int rank = 0; rank < shape.ranks; ++rank) {
    EXPECT_EQ(std::ranges::count(schedule.rank_of_stage, rank), shape.stages_per_rank);
    int64_t free_at = 0;
    for (const TimedAction& timed : schedule.rows.at(rank)) {
      ASSERT_TRUE(listed.emplace(timed.action, timed).second && timed.start >= free_at &&
                  timed.end > timed.start && schedule.rank_of_stage.at(timed.action.stage) == rank)
          << describe(timed.action);
      free_at = timed.end;
    }
  }
  const auto take = [&](const Action& action, int64_t ready_at) {
    const auto node = listed.extract(action);
    EXPECT_TRUE(node && node.mapped().start >= ready_at) << describe(action);
    return node ? node.mapped().end : ready_at;
  };
  const bool split = schedule.splits_backward();
  for (int microbatch = 0; microbatch < shape.microbatches; ++microbatch) {
    int64_t tick = 0;
    for (int stage = 0; stage < schedule.stages(); ++stage) tick = take({kForward, stage, microbatch}, tick);
    for (int stage = schedule.stages(); stage-- > 0;) {
      tick = take({split ? kInputGradient : kBackward, stage, microbatch}, tick);
      if (split) take({kWeightGradient, stage, microbatch}, tick);
    }
  }
  EXPECT_TRUE(listed.empty());
}

TEST(Schedules, RunEveryPassOnceAfterItsInputsWhateverTheCosts) {
  std::mt19937 random(1);
  std::uniform_int_distribution<int64_t> ticks(1, 9);
  for (const NamedSchedule& named : named_schedules()) {
    for_each_shape(named.name, [&](const PipelineShape& shape) {
      std::vector<StageCost> costs(shape.ranks * shape.stages_per_rank);
      for (StageCost& cost : costs) cost = {ticks(random), ticks(random), ticks(random)};
      expect_complete(time_actions(named.orders(shape), costs), shape);
    });
  }
}

// With v stages per rank, and enough microbatches to fill a loop, the bubble is (p - 1) / (v m + p - 1).
TEST(Schedules, WithWholeBackwardPassesHaveTheClosedFormBubble) {
  for (const char* name : {"gpipe", "1f1b", "looped_bfs", "interleaved_1f1b", "flexible_interleaved_1f1b"}) {
    for_each_shape(name, [&](const PipelineShape& shape) {
      const auto [p, v, m] = shape;
      const double expected = m >= p ? (p - 1.0) / (v * m + p - 1) : 1 - 1.0 * v * m / (v * p + m - 1);
      EXPECT_NEAR(with_equal_stages(name, shape).bubble_fraction(), expected, 1e-12);
    });
  }
}

// All that is left is the time until the last rank gets its first microbatch.
TEST(Schedules, WithSplitBackwardPassesHaveAThirdOfIt) {
  for (const std::string_view name : {"interleaved_zero_bubble", "zbv_zero_bubble"}) {
    for_each_shape(name, [&](const PipelineShape& shape) {
      const auto [p, v, m] = shape;
      const PipelineSchedule schedule = with_equal_stages(name, shape);
      EXPECT_LE(schedule.ticks(), with_equal_stages("interleaved_1f1b", shape).ticks());
      if (m < (name == "zbv_zero_bubble" ? 2 * p - 1 : p)) return;
      EXPECT_NEAR(schedule.bubble_fraction(), (p - 1.0) / (3 * v * m + p - 1), 1e-12);
    });
  }
}

void expect_peaks(std::string_view name, const std::function<int64_t(const PipelineShape&, int rank)>& peak) {
  for_each_shape(name, [&](const PipelineShape& shape) {
    const PipelineSchedule schedule = with_equal_stages(name, shape);
    for (int rank = 0; rank < shape.ranks; ++rank) {
      EXPECT_EQ(schedule.peak_activations(rank),
                std::min<int64_t>(peak(shape, rank), shape.stages_per_rank * shape.microbatches));
    }
  });
}

// The microbatches that go through a loop together: p, where p divides m.
int64_t group_size(const PipelineShape& s) {
  return ceil_div(s.microbatches, std::max(1, s.microbatches / s.ranks));
}

TEST(Schedules, HoldTheClosedFormActivations) {
  const auto all = [](const PipelineShape& s, int) { return s.stages_per_rank * s.microbatches; };
  expect_peaks("gpipe", all);
  expect_peaks("looped_bfs", all);
  expect_peaks("1f1b", [](const PipelineShape& s, int rank) { return s.ranks - rank; });
  for (const char* name : {"interleaved_1f1b", "flexible_interleaved_1f1b"}) {
    expect_peaks(name, [](const PipelineShape& s, int rank) {
      return (s.stages_per_rank - 1) * group_size(s) + std::min(s.stages_per_rank, 2) * (s.ranks - 1 - rank) +
             1;
    });
  }
  expect_peaks("interleaved_zero_bubble",
               [](const PipelineShape& s, int) { return (s.stages_per_rank - 1) * group_size(s) + s.ranks; });
  // As much as 1F1B's first rank, whose one stage is twice the size.
  for_each_shape("zbv_zero_bubble", [](const PipelineShape& shape) {
    const PipelineSchedule schedule = with_equal_stages("zbv_zero_bubble", shape);
    for (int rank = 0; rank < shape.ranks; ++rank) {
      EXPECT_LE(schedule.peak_activations(rank), 2 * shape.ranks);
      EXPECT_TRUE(shape.microbatches < 2 * shape.ranks || schedule.peak_activations(rank) == 2 * shape.ranks);
    }
  });
}

// Three columns a tick, with a rank's first stage in capitals.
std::string draw(const PipelineSchedule& schedule) {
  std::string picture;
  for (size_t rank = 0; rank < schedule.rows.size(); ++rank) {
    const std::vector<TimedAction>& row = schedule.rows[rank];
    std::string line(3 * schedule.ticks(), ' ');
    for (size_t column = 0; column < line.size(); column += 3) line[column] = '.';
    for (const auto& [action, start, end] : row) {
      const int letter = kActionLetters.at(static_cast<size_t>(action.kind)) +
                         (action.stage == row.front().action.stage ? 0 : 'a' - 'A');
      const int64_t width = 3 * (end - start) - 1;
      line.replace(3 * start, width,
                   fmt::format("{}{:-<{}}", static_cast<char>(letter), action.microbatch, width - 1));
    }
    picture += fmt::format("rank {}  {}\n", rank, line.substr(0, line.find_last_not_of(' ') + 1));
  }
  return picture;
}

TEST(Schedules, ThePicturesInTheDocsAreCurrent) {
  const std::string path = TITAN_SOURCE_DIR "/docs/pipeline.md";
  std::string page = read_file(path);
  for (const NamedSchedule& named : named_schedules()) {
    // The flexible one is shown with a count that the ranks do not divide.
    const PipelineShape shape{3, named.default_stages_per_rank, named.name.starts_with("flexible") ? 4 : 6};
    const PipelineSchedule schedule = with_equal_stages(named.name, shape);
    const size_t start = page.find(fmt::format("```\n{}:", named.name));
    ASSERT_NE(start, std::string::npos) << named.name;
    page.replace(start, page.find("```", start + 3) - start,
                 fmt::format("```\n{}: {} microbatches, bubble {:.1f}%\n{}", named.name, shape.microbatches,
                             100 * schedule.bubble_fraction(), draw(schedule)));
  }
  if (std::getenv("TITAN_UPDATE_DOCS") != nullptr) write_file_atomically(path, page);
  EXPECT_TRUE(read_file(path) == page) << "run pipeline_test with TITAN_UPDATE_DOCS=1";
}

}  // namespace
}  // namespace titan
