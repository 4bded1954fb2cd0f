#include "parallelisms/pipeline_orders.h"

#include <algorithm>
#include <array>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/numbers.h"

namespace titan {
namespace {

using enum ActionKind;

// A rank of a pipeline whose stages go round the ranks in turn. It takes a group of microbatches through all
// of its stages before the next group. The groups' sizes differ by at most one.
struct LoopedRank {
  PipelineShape shape;
  int rank = 0;
  int groups = 1;

  // All of its actions of one kind, in order.
  std::vector<Action> passes(ActionKind kind) const {
    const auto first_of = [&](int group) { return ceil_div(int64_t{group} * shape.microbatches, groups); };
    std::vector<Action> actions;
    for (int group = 0; group < groups; ++group) {
      for (int i = 0; i < shape.stages_per_rank; ++i) {
        const int loop = kind == kForward ? i : shape.stages_per_rank - 1 - i;
        for (int microbatch = first_of(group); microbatch < first_of(group + 1); ++microbatch)
          actions.push_back({kind, loop * shape.ranks + rank, microbatch});
      }
    }
    return actions;
  }

  // The forward passes that come before its last stage's first.
  int64_t earlier_loops() const { return (shape.stages_per_rank - 1) * ceil_div(shape.microbatches, groups); }
  int later_ranks() const { return shape.ranks - 1 - rank; }
};

// A group must be large enough to keep every rank busy while its first microbatch goes round.
int count_groups(const PipelineShape& shape) { return std::max(1, shape.microbatches / shape.ranks); }

// `warmup` forward passes, then one forward and one backward in turn, then the remaining backward passes.
std::vector<Action> alternate(const LoopedRank& rank, ActionKind backward_kind, int64_t warmup) {
  const std::vector<Action> forward = rank.passes(kForward);
  const std::vector<Action> backward = rank.passes(backward_kind);
  std::vector<Action> order;
  int64_t next = 0;
  for (int64_t i = 0; i < std::ssize(backward); ++i) {
    while (next < std::min(warmup + i + 1, std::ssize(forward))) order.push_back(forward[next++]);
    order.push_back(backward[i]);
  }
  return order;
}

// GPipe, and with several stages per rank the breadth-first schedule: every forward pass, then every
// backward.
ActionOrders all_forward_first(const PipelineShape& shape) {
  ActionOrders orders(shape.ranks);
  for (int rank = 0; rank < shape.ranks; ++rank)
    orders[rank] = alternate({shape, rank}, kBackward, int64_t{shape.stages_per_rank} * shape.microbatches);
  return orders;
}

// With several stages per rank the warm-up is twice as deep, so a result is made an action before it is
// needed and its transfer is hidden.
ActionOrders one_forward_one_backward(const PipelineShape& shape) {
  const int64_t depth = shape.stages_per_rank > 1 ? 2 : 1;
  ActionOrders orders(shape.ranks);
  for (int rank = 0; rank < shape.ranks; ++rank) {
    const LoopedRank looped{shape, rank, count_groups(shape)};
    orders[rank] = alternate(looped, kBackward, looped.earlier_loops() + depth * looped.later_ranks());
  }
  return orders;
}

// 1F1B with I in place of B. Each W trails its I by as many passes as there are earlier ranks, so gradients
// reach those ranks sooner, and the W left over fill the time in which the pipeline drains.
ActionOrders interleaved_zero_bubble(const PipelineShape& shape) {
  ActionOrders orders(shape.ranks);
  for (int rank = 0; rank < shape.ranks; ++rank) {
    const LoopedRank looped{shape, rank, count_groups(shape)};
    const std::vector<Action> weights = looped.passes(kWeightGradient);
    auto next = weights.begin();
    int inputs = 0;
    for (const Action& action :
         alternate(looped, kInputGradient, looped.earlier_loops() + looped.later_ranks())) {
      orders[rank].push_back(action);
      if (action.kind == kInputGradient && ++inputs > rank) orders[rank].push_back(*next++);
    }
    orders[rank].insert(orders[rank].end(), next, weights.end());
  }
  return orders;
}

// The stages go down the ranks and back up, so a rank holds an early stage and a late one.
std::vector<Action> zero_bubble_v_rank(const PipelineShape& shape, int rank) {
  // A pattern has a letter per action: lower case for the early stage and upper case for the late one. It is
  // laid out for enough microbatches to fill the pipeline, and those that do not exist are left out.
  std::vector<Action> order;
  std::array<std::array<int, kActionLetters.size()>, 2> next{};  // by stage and kind, a microbatch
  const auto repeat = [&](int times, std::string_view pattern) {
    for (int i = 0; i < times; ++i) {
      for (const char letter : pattern) {
        const bool is_late = letter < 'a';
        const size_t kind = kActionLetters.find(is_late ? letter : static_cast<char>(letter - 'a' + 'A'));
        const int microbatch = next.at(is_late ? 1 : 0).at(kind)++;
        if (microbatch >= shape.microbatches) continue;
        order.push_back(
            {static_cast<ActionKind>(kind), is_late ? 2 * shape.ranks - 1 - rank : rank, microbatch});
      }
    }
  };
  const int rest = shape.ranks - rank;
  const int microbatches = std::max(shape.microbatches, 2 * shape.ranks - 1);
  repeat(2 * rest - 1, "f");
  repeat(rank, "Ff");
  repeat(rest, "FIW");
  repeat(microbatches - shape.ranks, "fiwFIW");
  repeat(rank, "iI");
  repeat(rest, "iw");
  repeat(rank, "W");
  repeat(rank, "w");
  return order;
}

ActionOrders zero_bubble_v(const PipelineShape& shape) {
  ActionOrders orders(shape.ranks);
  for (int rank = 0; rank < shape.ranks; ++rank) orders[rank] = zero_bubble_v_rank(shape, rank);
  return orders;
}

constexpr std::array<NamedSchedule, 7> kSchedules = {{
    {"gpipe", 1, false, all_forward_first},
    {"1f1b", 1, false, one_forward_one_backward},
    {"looped_bfs", 2, true, all_forward_first},
    {"interleaved_1f1b", 2, true, one_forward_one_backward},
    {"flexible_interleaved_1f1b", 2, true, one_forward_one_backward},
    {"interleaved_zero_bubble", 2, true, interleaved_zero_bubble},
    {"zbv_zero_bubble", 2, false, zero_bubble_v},
}};

}  // namespace

std::span<const NamedSchedule> named_schedules() { return kSchedules; }

const NamedSchedule& find_schedule(std::string_view name) {
  for (const NamedSchedule& schedule : kSchedules) {
    if (schedule.name == name) return schedule;
  }
  refuse(
      "parallelism.pipeline_parallel_schedule = \"{}\" is not supported; use zbv_zero_bubble, or give your "
      "own table in parallelism.pipeline_parallel_schedule_csv",
      name);
}

}  // namespace titan
