#include "torchtitan_cpp/plan/simulation.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "torchtitan_cpp/base/error.h"

namespace titan {
namespace {

constexpr int kNoTask = std::numeric_limits<int>::max();

enum class LaneState : uint8_t { kIdle, kAwaitingPeers, kRunning };

struct Lane {
  std::vector<int> tasks;  // ends with kNoTask
  size_t finished = 0;
  LaneState state = LaneState::kIdle;

  int current() const { return tasks[finished]; }
  int first_unlaunched() const { return tasks[finished + (state == LaneState::kIdle ? 0 : 1)]; }
};

struct RankState {
  std::array<Lane, kChannelCount> lanes;
  std::array<int, 3> link_users{};  // by Link
  std::vector<int> sends;           // launched so far, by peer
  std::vector<int> receives;
  int world_calls = 0;
  double* account = nullptr;  // the part of RankTime that is growing
  double since = 0;

  Lane& lane(Channel channel) { return lanes.at(static_cast<size_t>(channel)); }
};

struct Running {
  int rank;
  Lane* lane;
  const Cost* cost;
  double seconds_left;  // if it were alone
  double slowdown = 1;
};

class Simulator {
 public:
  Simulator(std::span<const SimulatedRank> ranks, bool ordered_launch)
      : ranks_(ranks),
        ordered_launch_(ordered_launch),
        states_(ranks.size()),
        loads_(ranks.size()),
        timing_{.ranks = std::vector<RankTime>(ranks.size())} {
    for (size_t rank = 0; rank < ranks.size(); ++rank) {
      RankState& state = states_[rank];
      const std::vector<Task>& tasks = ranks[rank].program.tasks;
      for (int index = 0; index < std::ssize(tasks); ++index)
        state.lane(tasks[index].channel).tasks.push_back(index);
      for (Lane& lane : state.lanes) lane.tasks.push_back(kNoTask);
      state.sends = state.receives = std::vector<int>(ranks.size());
      state.account = &timing_.ranks[rank].bubble;
    }
  }

  Timing run() && {
    for (int rank = 0; rank < std::ssize(ranks_); ++rank) launch_ready(rank);
    while (!running_.empty()) finish_next();
    for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
      for (const Lane& lane : states_[rank].lanes)
        check(lane.current() == kNoTask, "pipeline rank {} is stuck in {}", rank, ranks_[rank].program.name);
      settle_account(rank);
      timing_.ranks[rank].contention =
          std::max(0.0, timing_.ranks[rank].contention - timing_.ranks[rank].compute);
    }
    return std::move(timing_);
  }

 private:
  const Task& task_at(int rank, int index) const { return ranks_[rank].program.tasks[index]; }

  const CollectiveSpec& spec_of(int rank, const Lane& lane) const {
    return std::get<Collective>(ranks_[rank].catalog.at(task_at(rank, lane.current()).entry).work).spec;
  }

  // The channel of a task that this one still waits for, or null.
  const Channel* blocker_of(int rank, int index) {
    for (const int earlier : task_at(rank, index).waits) {
      const Channel& channel = task_at(rank, earlier).channel;
      if (states_[rank].lane(channel).current() <= earlier) return &channel;
    }
    return nullptr;
  }

  bool is_ready(int rank, const Lane& lane) {
    return lane.state == LaneState::kIdle && lane.current() != kNoTask &&
           blocker_of(rank, lane.current()) == nullptr;
  }

  void launch_ready(int rank) {
    RankState& state = states_[rank];
    for (const Channel own : {Channel::kCompute, Channel::kToHost, Channel::kToDevice}) {
      if (is_ready(rank, state.lane(own))) start(rank, state.lane(own));
    }
    const std::span<Lane> others(&state.lane(Channel::kGather), &state.lane(Channel::kToHost));
    if (ordered_launch_) {
      const auto next = [&]() -> Lane& {
        return *std::ranges::min_element(others, {}, &Lane::first_unlaunched);
      };
      while (is_ready(rank, next())) launch_collective(rank, next());
    } else {
      for (Lane& lane : others) {
        if (is_ready(rank, lane)) launch_collective(rank, lane);
      }
    }
    settle_account(rank);
  }

  void launch_collective(int rank, Lane& lane) {
    RankState& state = states_[rank];
    const Channel channel = task_at(rank, lane.current()).channel;
    if (channel == Channel::kWorld) {
      ++state.world_calls;
    } else if (channel == Channel::kPipeline) {
      for (const Segment& segment : spec_of(rank, lane).segments)
        ++(segment.send ? state.sends : state.receives).at(segment.peer);
    } else {
      start(rank, lane);
      return;
    }
    lane.state = LaneState::kAwaitingPeers;
    for (int other = 0; other < std::ssize(ranks_); ++other) {
      Lane& waiting = states_[other].lane(channel);
      if (waiting.state != LaneState::kAwaitingPeers || !peers_have_arrived(other, channel)) continue;
      start(other, waiting);
      settle_account(other);
    }
  }

  bool peers_have_arrived(int rank, Channel channel) {
    RankState& own = states_[rank];
    if (channel == Channel::kWorld)
      return std::ranges::all_of(states_,
                                 [&](const RankState& peer) { return peer.world_calls >= own.world_calls; });
    return std::ranges::all_of(spec_of(rank, own.lane(channel)).segments, [&](const Segment& segment) {
      const RankState& peer = states_[segment.peer];
      return segment.send ? peer.receives[rank] >= own.sends[segment.peer]
                          : peer.sends[rank] >= own.receives[segment.peer];
    });
  }

  void start(int rank, Lane& lane) {
    const Task& task = task_at(rank, lane.current());
    const Cost& cost = ranks_[rank].costs[task.entry];
    lane.state = LaneState::kRunning;
    running_.push_back({rank, &lane, &cost, cost.seconds});
    loads_[ranks_[rank].processor] += cost.demand;
    ++states_[rank].link_users.at(static_cast<size_t>(cost.link));
    if (task.channel == Channel::kCompute) timing_.ranks[rank].compute += cost.seconds;
  }

  void finish_next() {
    for (Running& each : running_) {
      const Link link = each.cost->link;
      const int sharers =
          link == Link::kNone ? 1 : states_[each.rank].link_users.at(static_cast<size_t>(link));
      each.slowdown = std::max<double>(sharers, loads_[ranks_[each.rank].processor]);
    }
    const auto time_left = [](const Running& each) { return each.seconds_left * each.slowdown; };
    const auto first = std::ranges::min_element(running_, {}, time_left);
    const Running ended = *first;
    running_.erase(first);
    const double elapsed = std::max(0.0, time_left(ended));
    for (Running& each : running_) each.seconds_left -= elapsed / each.slowdown;
    timing_.seconds += elapsed;

    ended.lane->state = LaneState::kIdle;
    ++ended.lane->finished;
    loads_[ranks_[ended.rank].processor] -= ended.cost->demand;
    --states_[ended.rank].link_users.at(static_cast<size_t>(ended.cost->link));
    launch_ready(ended.rank);
  }

  // Books the time since the rank's last change, and decides where the time from now on goes.
  void settle_account(int rank) {
    RankState& state = states_[rank];
    *state.account += timing_.seconds - state.since;
    state.since = timing_.seconds;
    state.account = &account_of(rank);
  }

  // Until run() ends, `contention` holds all the time in which a kernel runs.
  double& account_of(int rank) {
    RankState& state = states_[rank];
    RankTime& time = timing_.ranks[rank];
    const Lane& compute = state.lane(Channel::kCompute);
    if (compute.state == LaneState::kRunning) return time.contention;
    if (const Channel* blocker =
            compute.current() == kNoTask ? nullptr : blocker_of(rank, compute.current())) {
      const LaneState awaited = state.lane(*blocker).state;
      if (awaited == LaneState::kAwaitingPeers) return time.bubble;
      if (awaited == LaneState::kRunning) return time.exposed.at(static_cast<size_t>(*blocker));
    }
    auto* const busy = std::ranges::find(state.lanes, LaneState::kRunning, &Lane::state);
    return busy == state.lanes.end() ? time.bubble : time.exposed.at(busy - state.lanes.begin());
  }

  std::span<const SimulatedRank> ranks_;
  bool ordered_launch_;
  std::vector<RankState> states_;
  std::vector<double> loads_;  // by processor, the sum of the running tasks' demands
  std::vector<Running> running_;
  Timing timing_;  // its `seconds` is the clock
};

}  // namespace

double RankTime::all_exposed() const { return std::accumulate(exposed.begin(), exposed.end(), 0.0); }

void RankTime::add(const RankTime& other, double times) {
  compute += times * other.compute;
  contention += times * other.contention;
  bubble += times * other.bubble;
  for (size_t channel = 0; channel < exposed.size(); ++channel)
    exposed.at(channel) += times * other.exposed.at(channel);
}

Timing simulate(std::span<const SimulatedRank> ranks, bool ordered_launch) {
  return Simulator(ranks, ordered_launch).run();
}

}  // namespace titan
