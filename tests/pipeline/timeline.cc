#include "tests/pipeline/timeline.h"

#include <algorithm>

#include "torchtitan_cpp/base/error.h"

namespace titan::testing {
namespace {

// By sender and receiver, when that end started each of its transfers.
using Starts = std::map<std::pair<int, int>, std::vector<double>>;

class RankTimeline {
 public:
  RankTimeline(const JobPlan& plan, Starts& sends, Starts& receives, double transfer_time)
      : plan_(plan),
        tasks_(plan.round_program(0, false).tasks),
        sends_(sends),
        receives_(receives),
        transfer_time_(transfer_time) {}

  bool done() const { return ends_.size() == tasks_.size(); }
  double end() const { return std::ranges::max(ends_); }

  // Whether anything changed. An exchange is timed only when the peers have reached theirs.
  bool advance() {
    if (done()) return false;
    const Task& task = tasks_[ends_.size()];
    const Work& work = plan_.catalog().at(task.entry).work;
    double start = free_at_[task.channel];
    for (const int earlier : task.waits) start = std::max(start, ends_[earlier]);
    if (task.channel != Channel::kCompute) start = last_launch_ = std::max(start, last_launch_);
    double end = start;
    if (const auto* kernel = std::get_if<KernelSpec>(&work)) end += flops_of(*kernel);
    if (task.channel == Channel::kPipeline) {
      if (open_.empty()) {
        post(std::get<Collective>(work).spec, start);
        return true;
      }
      for (const auto& [theirs, index] : open_) {
        if (index >= theirs->size()) return false;
        end = std::max(end, std::max(start, (*theirs)[index]) + transfer_time_);
      }
      open_.clear();
    }
    ends_.push_back(free_at_[task.channel] = end);
    return true;
  }

 private:
  void post(const CollectiveSpec& spec, double start) {
    const int rank = plan_.mesh().pp_rank();
    for (const Segment& segment : spec.segments) {
      const auto edge = segment.send ? std::pair(rank, segment.peer) : std::pair(segment.peer, rank);
      std::vector<double>& mine = (segment.send ? sends_ : receives_)[edge];
      open_.emplace_back(&(segment.send ? receives_ : sends_)[edge], mine.size());
      mine.push_back(start);
    }
  }

  const JobPlan& plan_;
  const std::vector<Task>& tasks_;
  Starts& sends_;
  Starts& receives_;
  double transfer_time_;
  std::vector<double> ends_;
  std::map<Channel, double> free_at_;
  double last_launch_ = 0;
  std::vector<std::pair<const std::vector<double>*, size_t>> open_;  // where the peers' starts will be
};

}  // namespace

double simulate_round(const std::deque<JobPlan>& plans, double transfer_time) {
  Starts sends;
  Starts receives;
  std::vector<RankTimeline> ranks;
  for (const JobPlan& plan : plans) ranks.emplace_back(plan, sends, receives, transfer_time);
  for (bool moved = true; moved;) {
    moved = false;
    for (RankTimeline& rank : ranks) {
      while (rank.advance()) moved = true;
    }
  }
  double end = 0;
  for (const RankTimeline& rank : ranks) {
    check(rank.done(), "the programs deadlock");
    end = std::max(end, rank.end());
  }
  return end;
}

}  // namespace titan::testing
