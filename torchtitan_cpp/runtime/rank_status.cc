#include "torchtitan_cpp/runtime/rank_status.h"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>

namespace titan {
namespace {

constexpr size_t kMostListed = 8;

using Statuses = std::span<const std::optional<RankStatus>>;

// One call, as all the ranks that wait in it see it.
struct Meeting {
  const Wait* wait = nullptr;
  std::vector<int> waiting;
  std::vector<int> absent;
};

bool has_arrived(const std::optional<RankStatus>& status, const Wait& wait) {
  if (!status) return false;
  const auto found = status->arrivals.find(wait.series);
  return found != status->arrivals.end() && found->second >= wait.number;
}

// In the order of the first rank that waits in each, and then of its calls.
std::vector<Meeting> meetings_of(Statuses statuses) {
  std::vector<Meeting> meetings;
  std::map<std::tuple<std::string, int64_t, int>, size_t> known;
  for (int rank = 0; rank < std::ssize(statuses); ++rank) {
    if (!statuses[rank]) continue;
    for (const Wait& wait : statuses[rank]->waits) {
      const auto [found, is_new] =
          known.try_emplace({wait.series, wait.number, wait.ranks.first}, meetings.size());
      if (is_new) meetings.push_back({.wait = &wait});
      meetings[found->second].waiting.push_back(rank);
    }
  }
  for (Meeting& meeting : meetings) {
    const auto [first, stride, count] = meeting.wait->ranks;
    for (int rank = first; rank < first + stride * count; rank += stride) {
      if (!has_arrived(statuses[rank], *meeting.wait)) meeting.absent.push_back(rank);
    }
  }
  return meetings;
}

std::string who_waits(const Meeting& meeting) {
  const std::vector<int>& ranks = meeting.waiting;
  if (ranks.size() == 1) return fmt::format("rank {} waits", ranks.front());
  std::string text = "ranks";
  for (size_t i = 0; i < std::min(ranks.size(), kMostListed); ++i) {
    text += fmt::format("{} {}", i == 0 ? "" : ",", ranks[i]);
  }
  if (ranks.size() > kMostListed) text += fmt::format(" and {} more", ranks.size() - kMostListed);
  return text + " wait";
}

std::string blame_the_network(const Meeting& meeting) {
  return fmt::format(
      "no rank is missing from {}, where {}, yet it does not finish. Suspect the network or a GPU",
      meeting.wait->call, who_waits(meeting));
}

}  // namespace

std::string find_culprits(Statuses statuses, std::span<const std::string> hosts) {
  const std::vector<Meeting> meetings = meetings_of(statuses);
  if (meetings.empty()) return "";

  std::map<int, const Meeting*> missed;  // by rank, the first
  std::vector<bool> held_up(statuses.size());
  for (const Meeting& meeting : meetings) {
    for (const int rank : meeting.absent) missed.try_emplace(rank, &meeting);
    if (meeting.absent.empty()) continue;
    for (const int rank : meeting.waiting) held_up[rank] = true;
  }
  if (missed.empty()) return blame_the_network(meetings.front());

  const auto is_held_up = [&](const auto& entry) { return held_up[entry.first]; };
  const bool deadlock = std::ranges::all_of(missed, is_held_up);
  if (!deadlock) std::erase_if(missed, is_held_up);

  // A link can fail when a call has finished on only some ranks, which then wait in the next.
  for (const Meeting& earlier : meetings) {
    const auto is_stuck_in_it = [&](const auto& entry) {
      return entry.second->wait->series == earlier.wait->series &&
             std::ranges::count(earlier.waiting, entry.first) > 0;
    };
    if (earlier.absent.empty() && std::ranges::all_of(missed, is_stuck_in_it))
      return blame_the_network(earlier);
  }

  std::string text;
  size_t listed = 0;
  for (const auto& [rank, meeting] : missed) {
    if (listed > 0) text += '\n';
    if (listed++ == kMostListed) return text + fmt::format("and {} more ranks", missed.size() - kMostListed);
    text += fmt::format("rank {} on {} never arrived at {}, where {}", rank, hosts[rank], meeting->wait->call,
                        who_waits(*meeting));
    if (!statuses[rank]) {
      text += ", or stopped inside it. It does not answer, so it is frozen, dead or cut off";
    } else if (deadlock) {
      text += fmt::format(". It waits in {}", statuses[rank]->waits.front().call);
    } else if (!statuses[rank]->error.empty()) {
      text += fmt::format(". It has failed: {}", statuses[rank]->error);
    } else {
      text += ". It is alive, and stuck or slow in work of its own";
    }
  }
  return text;
}

}  // namespace titan
